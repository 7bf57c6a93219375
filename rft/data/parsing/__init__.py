"""Rows, to problems."""
