"""The guard around a Stable-Baselines3 vector environment, and a callback that logs what it does."""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__all__ = ["SafetyCallback", "VecSafetyWrapper"]

if TYPE_CHECKING or find_spec("stable_baselines3"):
    from safeimitate.sb3._callback import SafetyCallback
    from safeimitate.sb3._wrapper import VecSafetyWrapper
else:  # help(safeimitate) and a star import reach this module, so only its names may fail

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        raise ImportError(
            f"{name} needs Stable-Baselines3: install the extra 'sb3' (pip install \".[sb3]\" in a clone)."
        )
