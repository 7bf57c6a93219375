"""The memory of lessons: start at `rft.memory.memory`. No imports here, because LanceDB loads slowly."""
