"""Users' data as they saved it, and generated data."""
