# Files for OpenAI's Batch API or `vllm run-batch`: set reflector.name.
kind: batch
