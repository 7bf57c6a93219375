"""Weights, the back ends that sample them, and training."""
