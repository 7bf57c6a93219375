# @package _global_
# Questions about a generated database, with the expected rows and no query to imitate. Sized for two cores.
defaults:
  - override /task: sql

rounds: 1
model:
  name: ibm-granite/granite-4.0-350m
task:
  database: builtin:shop
data:
  train: builtin:shop
  train_limit: 120
  validation_limit: 24
  eval_limit: 100
sampling:
  n: 2
  retries: 6
  max_tokens: 64
pairs:
  truncated: true  # no query about this database needs so many tokens
dpo:
  epochs: 3
