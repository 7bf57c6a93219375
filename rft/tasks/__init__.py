"""Tasks: how to ask a kind of problem and how to grade a response. Start at `rft.tasks.build`."""
