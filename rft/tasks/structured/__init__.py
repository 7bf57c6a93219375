"""The task whose answer is JSON."""
