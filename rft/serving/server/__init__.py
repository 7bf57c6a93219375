"""`rft serve`: OpenAI's routes over a run's arms, feedback, and a page for the memory."""
