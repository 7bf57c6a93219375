"""Training: set-up, rounds, stages and the held-out arms. Start at `rft.loop.rounds`."""
