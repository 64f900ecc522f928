"""`fit`, and what needs it alone: its report, the kept demonstrations and action sets."""
