# In this process, on any device.
name: transformers
