"""A run's figures, and what to say of them."""
