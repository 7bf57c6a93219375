"""The lessons: start at `rft.memory.memory`. No imports here, as LanceDB loads slowly."""
