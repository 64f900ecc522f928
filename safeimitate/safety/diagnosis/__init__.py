"""Which sensors or actuators are at fault, and what the true state and the right command then are."""
