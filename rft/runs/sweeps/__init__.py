"""What a sweep folder holds, read without Hydra: its plan and its table."""
