"""Code, checked by tests in a sandbox. Start at `rft.tasks.python.task`."""
