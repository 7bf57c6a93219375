"""What every layer shares: records, the config's schema, errors, files, templates and the terminal."""
