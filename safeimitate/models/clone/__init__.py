"""The clone: its interface, its two ensembles, and the policy that users call."""
