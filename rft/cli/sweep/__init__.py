"""`--multirun`: Hydra launches the jobs; rft checks them first, stores the plan, and makes the table."""

from rft.cli.sweep.command import resume_sweep, run_sweep

__all__ = ["resume_sweep", "run_sweep"]
