"""The data sets that rft makes itself."""
