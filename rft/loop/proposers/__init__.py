"""The sources of responses. `rft.loop.schedule` lists them in the order of their turns."""
