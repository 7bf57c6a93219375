"""Telling a query that is right from one that only returns the right rows."""
