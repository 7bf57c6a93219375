"""The task whose answer is a number or an expression."""
