# @package _global_
# Requests to calls, sized for two processor cores. It is what `rft train` runs when given no data.
defaults:
  - override /task: transform

rounds: 1
data:
  train: builtin:requests
  train_limit: 120
  validation_limit: 16
  eval_limit: 64
sampling:
  n: 1
reflector:
  max_calls: 16
  max_tokens: 128
memory:
  k: 2
  background: 12
  per_answer: 1
  written: false
  form: turns
dpo:
  learning_rate: 1e-3
warmup:
  epochs: 2
