"""What an episode says about its own fault, failure and interventions."""

import hashlib
from typing import Any, NamedTuple

import numpy as np

from safeimitate.episodes import Episode, leaves


def content_hash(tree: Any) -> int:
    """Of arrays in tuples and dicts. It is the same in every process."""
    content = hashlib.sha256()
    for _, leaf in leaves(tree, ""):
        content.update(np.asarray(leaf).tobytes())
    return int.from_bytes(content.digest()[:8], signed=True)


def reported(episode: Episode, key: str) -> Any:
    """The last value of ``info[key]`` that is not None, if there is one."""
    return next((info[key] for info in reversed(episode.infos or ()) if info.get(key) is not None), None)


def check_outcome(episode: Episode) -> None:
    """Refuse an episode that ran to its end, and is known neither to have failed nor to have succeeded."""
    if episode.failed is None and not episode.halted:
        raise unknown_outcome()


def unknown_outcome() -> ValueError:
    return ValueError(
        "An episode has no known outcome. Pass a predicate that gives True or False, such as "
        'failed=lambda e: e.terminated, or have the environment set info["failure"] or "is_success".'
    )


def failure_step(episode: Episode) -> int:
    """The step whose action ends in failure: the first with a failure flag, or else the last."""
    flagged = np.logical_or.reduce([values > 0 for values in episode.flags("failure").values()])
    # In a log, which has no reset seed, a flag on every row labels the episode and dates nothing.
    undated = not flagged.any() or (flagged.all() and episode.seed is None)
    return len(episode) - 1 if undated else int(flagged.argmax())


def taken_over(episode: Episode) -> np.ndarray:
    """For each step, whether a safety action chose the action that ran."""
    verdicts = (info.get("safety", {}) for info in episode.infos or ())
    return np.array([bool(each.get("intervened") and not each.get("halted")) for each in verdicts])


class Outcome(NamedTuple):
    """All that `certify` and a comparison of safety actions need of one episode."""

    failed: bool
    halted: bool
    alarm: bool
    steps: int  # that ran
    replaced: int  # steps in which the safety action chose the action
    unreached: bool  # whether it ended before its fault began
    content: int  # a hash
    source: str


def outcome(episode: Episode) -> Outcome:
    check_outcome(episode)
    return Outcome(
        failed=bool(episode.failed),
        halted=episode.halted,
        alarm=any(info["safety"]["alarm"] for info in episode.infos or () if "safety" in info),
        steps=len(episode) - episode.halted,
        replaced=int(taken_over(episode).sum()),
        unreached=bool((reported(episode, "fault_onset") or 0) >= len(episode)),
        content=content_hash((episode.observations, episode.actions)),
        source=str(episode.source),
    )


def columns(outcomes: list[Outcome]) -> np.recarray:
    """The outcomes, with an array for each field."""
    return np.rec.fromrecords(outcomes, formats=None, names=Outcome._fields)


def failures(own: np.recarray, halt_is_safe: bool) -> np.ndarray:
    return own.failed | (own.halted & (not halt_is_safe))


def overridden(own: np.recarray, unguarded_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per episode, the steps that a safety action replaced or a halt cut off, and all steps with those."""
    cut = (unguarded_steps - own.steps).clip(min=1) * own.halted
    return own.replaced + cut, own.steps + cut
