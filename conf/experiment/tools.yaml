# @package _global_
# A generated log of an office assistant, whose conventions no schema states. Sized for two cores.
defaults:
  - override /task: tools

rounds: 1
model:
  name: ibm-granite/granite-4.0-350m
data:
  train: builtin:office
  train_limit: 120
  validation_limit: 24
  eval_limit: 100
sampling:
  n: 1
reflector:
  max_calls: 0
memory:
  k: 3
  background: 0
  per_answer: 1
  written: false
  form: turns
  solved_share: 0
warmup:
  epochs: 1
  learning_rate: 6e-4
