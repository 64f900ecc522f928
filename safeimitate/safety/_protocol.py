"""The optional methods of a safety action: its copy for each environment, and its checks."""

from typing import Any

from safeimitate.monitor import SafetyMonitor
from safeimitate.policies import Policy, copy_state
from safeimitate.safety._situation import SafetyAction


def fork(action: SafetyAction, argument: str = "on_alarm") -> SafetyAction:
    """A safety action for one more environment, which shares no per-episode state with ``action``.

    ``argument`` says where the user gave it, if it is refused.
    """
    if isinstance(action, type) or not callable(action):
        guess = f" Did you mean {action.__name__}()?" if isinstance(action, type) else ""
        raise ValueError(
            f"{argument} must be a safety action such as si.Halt() or si.Fallback(policy), or None; "
            f"got {action!r}.{guess}"
        )
    code = getattr(getattr(action, "__func__", action), "__code__", None)
    takes = code.co_varnames[: code.co_argcount] if code else ()
    if hasattr(action, "predict") or isinstance(action, Policy) or takes[-1:] in (("obs",), ("observation",)):
        raise ValueError(f"{argument} is a policy. To hand over to it, pass si.Fallback(policy).")
    if hasattr(action, "fork"):
        return action.fork()
    return copy_state(action) if hasattr(action, "reset") else action


def call_optional(action: Any, method: str, *arguments: Any) -> None:
    """Call one of the methods that a safety action need not have."""
    if hasattr(action, method):
        getattr(action, method)(*arguments)


def require_actions(action: SafetyAction, monitor: SafetyMonitor) -> None:
    if monitor.layout.actions.absent:
        raise ValueError(
            f"{action!r} needs a monitor that knows the actions, but this one was fitted on episodes with "
            "none. Fit it on episodes with actions, or use si.Fallback, si.Constant or si.Halt."
        )
