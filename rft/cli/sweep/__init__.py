"""`--multirun`: Hydra launches the jobs; rft checks them first, stores the plan, and makes the table."""

from rft.cli.sweep.command import jobs_to_check, resume_sweep, run_sweep

__all__ = ["jobs_to_check", "resume_sweep", "run_sweep"]
