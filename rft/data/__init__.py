"""Reading users' data as they saved it, and the built-in generators."""
