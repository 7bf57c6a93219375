# @package _global_
# Questions in a firm's own words, which only a few examples explain. Sized for two cores.
# data.train=builtin:house_rules_large has forty words over four tables.
defaults:
  - override /task: sql
  - override /reflector: granite

rounds: 1
model:
  name: HuggingFaceTB/SmolLM2-135M-Instruct
task:
  database: ${data.train}
data:
  train: builtin:house_rules
  validation_limit: 96  # enough to promise a precision
sampling:
  max_tokens: 64  # no query about this database needs more
pairs:
  truncated: true
warmup:
  learning_rate: 1e-3
