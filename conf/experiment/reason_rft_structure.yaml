# @package _global_
# Reason-RFT's structure perception: geometry, answered by a letter or a number. Not run: the settings are a starting point.
# Give data.train=A2-Structure-Perception-train-4k5-cot.json and data.image_root; see docs/your-own-data.md.
defaults:
  - override /task: math

model:
  name: Qwen/Qwen2-VL-2B-Instruct
task:
  reasoning: true
  instruction: >-
    Solve the problem step by step. Put the final answer in \boxed{}.
    If the problem has options, the answer is the option's letter.
data:
  train_limit: 1600
  validation_limit: 200
  eval_limit: 1000
sampling:
  max_tokens: 768
memory:
  k: 2
  background: 0
