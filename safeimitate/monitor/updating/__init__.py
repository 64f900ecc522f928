"""`update`: alarm levels that follow slow drift."""
