"""The argument ``on_alarm``, where it may hold several safety actions."""

from collections.abc import Mapping
from typing import Any

from safeimitate.safety import SafetyAction, fork

Action = SafetyAction | None


def named_actions(on_alarm: Any) -> dict[str, Action]:
    if isinstance(on_alarm, Mapping):
        actions = dict(on_alarm)
    else:
        listed = on_alarm if isinstance(on_alarm, list | tuple) else [on_alarm]
        actions = {_name(action): action for action in listed}
        if len(actions) < len(listed):
            raise ValueError(
                "Two safety actions have the same name. Pass on_alarm as a dict that names them."
            )
    if not actions or not all(isinstance(name, str) for name in actions):
        raise ValueError(f"on_alarm needs at least one safety action, with text for names; got {on_alarm!r}.")
    for action in actions.values():
        if action is not None:
            fork(action)  # refuses what is no safety action, before any episode is run
    return actions


def _name(action: Any) -> str:
    """A name with no memory address, so that the same seed gives the same certificate."""
    text = repr(action)
    return getattr(action, "__name__", type(action).__name__) if " at 0x" in text else text
