"""Questions and images, to vectors."""
