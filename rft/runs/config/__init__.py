"""From overrides to a checked `Config`."""
