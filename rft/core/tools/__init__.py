"""Tools and their calls, in rft's one form and as others write them."""
