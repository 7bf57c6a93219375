# Pick the task from the look of the answers.
name: auto
