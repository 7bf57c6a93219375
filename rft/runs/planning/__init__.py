"""What follows from the config and the data, before any model loads."""
