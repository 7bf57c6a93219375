# Transform for the built-in data. Other data must name its task.
name: auto
