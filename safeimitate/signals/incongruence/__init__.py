"""The incongruence signal: built in, or from a user's own policies."""
