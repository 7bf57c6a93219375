"""The `transformers` back end."""
