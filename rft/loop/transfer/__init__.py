"""A run's arms on data beside its own held-out set, for `evaluation.sets` and `rft eval`."""
