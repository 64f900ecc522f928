"""The incongruence signal's experts."""
