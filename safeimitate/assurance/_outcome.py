"""What an episode says about its own fault, failure and interventions."""

from typing import Any

import numpy as np

from safeimitate.episodes import Episode


def reported(episode: Episode, key: str) -> Any:
    """The last value of ``info[key]`` that is not None, if there is one."""
    return next((info[key] for info in reversed(episode.infos or ()) if info.get(key) is not None), None)


def has_failed(episode: Episode) -> bool | None:
    """The episode's own mark, or else what ``info["failure"]`` says; None if neither is there."""
    if episode.failed is not None or reported(episode, "failure") is None:
        return episode.failed
    return any(info.get("failure") for info in episode.infos or ())


def failure_step(episode: Episode) -> int:
    """The step whose action ends in failure: the first with ``info["failure"]``, or else the last."""
    return next((t for t, info in enumerate(episode.infos or ()) if info.get("failure")), len(episode) - 1)


def taken_over(episode: Episode) -> np.ndarray:
    """For each step, whether a safety action chose the action that ran."""
    verdicts = (info.get("safety", {}) for info in episode.infos or ())
    return np.array([bool(each.get("intervened") and not each.get("halted")) for each in verdicts])
