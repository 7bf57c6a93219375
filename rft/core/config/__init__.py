"""The typed config, and the table of methods."""
