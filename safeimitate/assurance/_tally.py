"""From episodes to a candidate's figures."""

from typing import NamedTuple

import numpy as np

from safeimitate.assurance._certificate import Candidate
from safeimitate.assurance._outcome import check_outcome, content_hash, reported, taken_over
from safeimitate.conformal import binomial_upper_bound
from safeimitate.episodes import Episode


class Outcome(NamedTuple):
    """All that a certificate needs of one episode."""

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


def by_condition(failed: np.ndarray, counts: dict[str, int]) -> dict[str, int]:
    """The failures in each condition, of episodes in the order of ``counts``."""
    parts = np.split(failed, np.cumsum(list(counts.values()))[:-1])
    return {name: int(part.sum()) for name, part in zip(counts, parts, strict=True)}


def failures(own: np.recarray, halt_is_safe: bool) -> np.ndarray:
    return own.failed | (own.halted & (not halt_is_safe))


def overridden(own: np.recarray, unguarded_steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Per episode, the steps that a safety action replaced or a halt cut off, and all steps with those."""
    cut = (unguarded_steps - own.steps).clip(min=1) * own.halted
    return own.replaced + cut, own.steps + cut


def candidate(
    action: str,
    level: float,
    own: np.recarray,
    unguarded: np.recarray,
    counts: dict[str, int],
    halt_is_safe: bool,
    confidence: float,
) -> Candidate:
    """The figures of a guard, from its ``own`` outcomes and the ``unguarded`` ones on the same seeds."""
    failed, (lost, total) = failures(own, halt_is_safe), overridden(own, unguarded.steps)
    steps, replaced = own.steps.sum(), own.replaced.sum()
    return Candidate(
        action=action,
        level=float(level),
        failures=by_condition(failed, counts),
        bound=binomial_upper_bound(int(failed.sum()), len(own), confidence),
        failure_rate=float(failed.mean()),
        alarm_rate=float(own.alarm.mean()),
        halt_rate=float(own.halted.mean()),
        handed_over=float(replaced / max(steps, 1)),
        intrusion=float(lost.sum() / total.sum()),
        harmed=int((failed & ~unguarded.failed).sum()),
    )
