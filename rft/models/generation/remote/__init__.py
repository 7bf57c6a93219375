"""Models behind a server: vLLM, and any that speaks OpenAI's protocol."""
