"""The page of a run, and the parts that only it has."""
