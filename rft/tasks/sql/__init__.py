"""Queries, checked by the rows that they return. Start at `rft.tasks.sql.task`."""
