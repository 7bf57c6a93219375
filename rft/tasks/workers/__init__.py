"""Graders in processes of their own."""
