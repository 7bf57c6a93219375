# @package _global_
# Reason-RFT's spatial transformation. Not run: the settings are a starting point.
# Give data.train=A1-Spatial-Transformation-train-60k-cot.json and data.image_root; see docs/your-own-data.md.
defaults:
  - override /task: transform

model:
  name: Qwen/Qwen2-VL-2B-Instruct
task:
  reasoning: true
data:
  train_limit: 1600
  validation_limit: 200
  eval_limit: 1000
sampling:
  max_tokens: 768
memory:
  k: 2
  background: 0
