"""`task=tools`: calls, graded against the right ones or by the user's function."""
