"""Thin adapters between environments and the monitor."""

from safeimitate.wrappers._single import SafetyWrapper

__all__ = ["SafetyWrapper"]
