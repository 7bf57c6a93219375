"""What a diagnosis folder holds."""
