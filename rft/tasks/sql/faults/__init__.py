"""What is wrong with a query, and how to mend it, without a reference."""
