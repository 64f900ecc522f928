"""What all the procedures share: their arguments, fresh seeds, episodes under faults, and outcomes."""
