"""What a prompt shows of the database. Start at `rft.tasks.sql.schema.guide`."""
