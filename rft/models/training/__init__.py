"""DPO through TRL. No other package imports it."""
