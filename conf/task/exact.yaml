# A short text, equal apart from case, spacing and quotes.
name: exact
