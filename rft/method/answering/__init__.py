"""How an answer is given, alike when it is measured and when it is served."""
