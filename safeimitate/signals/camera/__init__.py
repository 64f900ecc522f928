"""The camera signal."""
