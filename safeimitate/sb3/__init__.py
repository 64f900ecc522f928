"""The guard around a Stable-Baselines3 vector environment, and a callback that logs what it does."""

from safeimitate.sb3._callback import SafetyCallback
from safeimitate.sb3._wrapper import VecSafetyWrapper

__all__ = ["SafetyCallback", "VecSafetyWrapper"]
