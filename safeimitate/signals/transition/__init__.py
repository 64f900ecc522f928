"""The transition signal."""
