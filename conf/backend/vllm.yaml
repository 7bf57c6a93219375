# A vLLM server that rft starts and stops.
name: vllm
