# Your own grader: set task.function=file.py:name.
name: custom
