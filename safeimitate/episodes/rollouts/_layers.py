"""The wrappers around an environment."""

from collections.abc import Iterator
from typing import Any


def own(layer: Any, name: str, default: Any = None) -> Any:
    """An attribute that is not forwarded from further in. ``vars`` would slow all later access to them."""
    try:
        return object.__getattribute__(layer, name)
    except AttributeError:
        return default


def layers(env: Any) -> Iterator[Any]:
    """``env`` and all that it wraps, outermost first, in Gymnasium's wrappers or Stable-Baselines3's."""
    while env is not None:
        yield env
        inner = own(env, "env", own(env, "venv"))
        env = None if getattr(env, "unwrapped", env) is env else inner
