"""What a run, a sweep or a diagnosis is: its config, limits, folder and figures."""
