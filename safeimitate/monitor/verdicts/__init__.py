"""Verdicts as users get them: live runs, traces and their plots."""
