"""A run's model, or its training data, in a form that needs neither the run nor rft."""
