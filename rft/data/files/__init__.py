"""Files, to tables of rows."""
