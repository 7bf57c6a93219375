# vLLM where there is a GPU and it is installed, else transformers.
name: auto
