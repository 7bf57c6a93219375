"""The back ends that sample a model."""
