# @package _global_
# Requests to calls, sized for two processor cores. It is what `rft train` runs when given no data.
defaults:
  - override /task: transform

rounds: 1
data:
  train: builtin:requests
sampling:
  n: 2
reflector:
  max_calls: 32
memory:
  k: 3
  background: 12
  form: turns
  written: false
  per_answer: 1
