"""What a round knows when it makes practice, and what an earlier run hands on."""
