"""Reflection fine-tuning."""
