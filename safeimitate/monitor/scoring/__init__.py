"""From observations and actions to p-values: the one path of live steps and replays, and an alarm's words."""
