"""Models of what follows a step."""
