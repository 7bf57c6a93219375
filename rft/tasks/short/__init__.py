"""Tasks whose answer is a few words."""
