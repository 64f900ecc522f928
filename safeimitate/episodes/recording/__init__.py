"""Writing the episodes of a live control loop to a folder, as they happen."""
