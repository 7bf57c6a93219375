"""A memory to and from a file."""
