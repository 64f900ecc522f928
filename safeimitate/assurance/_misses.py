"""An alarm level that bounds unannounced failures (Luo et al. 2022)."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from safeimitate.assurance.runs._outcome import failure_step
from safeimitate.conformal import (
    allowed_exceedances,
    binomial_interval,
    check_count,
    check_level,
    required_size,
)
from safeimitate.episodes import Episode, as_episodes
from safeimitate.monitor import SafetyMonitor


@dataclasses.dataclass(frozen=True, repr=False)
class MissCalibration:
    """A monitor whose level was set for misses, and what that costs. Prints as sentences.

    Attributes:
        monitor: A copy at the new level. Its ``guarantee`` states the bound on misses.
        false_alarms: The estimated false-alarm rate per nominal episode, which is the new level.
        false_alarm_interval: An approximate 95% interval for that rate.
        failures: How many failed episodes set the level.
        missed: How many of them go unannounced at it.
    """

    monitor: SafetyMonitor
    false_alarms: float
    false_alarm_interval: tuple[float, float]
    failures: int
    missed: int

    def __repr__(self) -> str:
        return self.monitor.guarantee.note


def calibrate_misses(
    monitor: SafetyMonitor,
    failed_episodes: Any,
    epsilon: float,
    lead: int = 5,
    confidence: float | None = None,
) -> MissCalibration:
    """Find the lowest alarm level at which a failure goes unannounced with probability at most ``epsilon``.

    Args:
        monitor: A calibrated monitor. It is not changed.
        failed_episodes: Unguarded episodes, drawn like the failures to come. Those known to have succeeded
            are left out. A failure happens at the first step with ``info["failure"]``, or else at the last.
        epsilon: The share of failures that may go unannounced.
        lead: An alarm announces a failure if it comes at least this many steps before it.
        confidence: If given, the share holds for this very calibration with this confidence.
    """
    if not isinstance(monitor, SafetyMonitor):
        raise ValueError(f"monitor must be a calibrated SafetyMonitor, got {monitor!r}.")
    epsilon, ranked = check_level("epsilon", epsilon), monitor.guarantee.ranked
    check_count("lead", lead)
    episodes = _failures(monitor, as_episodes(failed_episodes))
    n = len(episodes)
    rank = allowed_exceedances(n, epsilon, confidence)
    asked = f"epsilon={epsilon:g}" + ("" if confidence is None else f" with confidence={confidence:g}")
    if not rank:
        raise ValueError(
            f"{asked} needs at least {required_size(epsilon, confidence)} failed episodes, got {n}. "
            "Collect more with si.rollout() under faults, or raise epsilon."
        )
    needs = np.sort([level_needed(monitor, episode, lead) for episode in episodes])
    if needs[-rank] == np.inf:
        raise ValueError(
            f"{np.isinf(needs).sum()} of the {n} failures come within the first {lead} steps, where no alarm "
            f"can be that early, and {asked} allows {rank - 1}. Use a shorter lead, or raise epsilon."
        )
    level = monitor.at_level(max(float(needs[-rank]), 1 / (ranked + 1))).guarantee.level
    missed = int((needs > level * (1 + 1e-9)).sum())
    low, high = binomial_interval(min(round(level * (ranked + 1)), ranked), ranked)
    seeds = [episode.seed for episode in episodes if episode.seed is not None]
    scope = "On average over calibrations" if confidence is None else f"With confidence {confidence:g}"
    note = (
        f"The level was set for misses. {scope}, a failure goes unannounced {lead} steps ahead with "
        f"probability at most {epsilon:g}, if it is drawn like the {n} that set the level; {missed} of those "
        f"are missed. That costs a false alarm in about {level:.1%} of nominal episodes ({low:.1%} to "
        f"{high:.1%}): an estimate, since this level was not fixed beforehand."
    )
    if len(set(seeds)) < len(seeds):
        note += " Some of the failed episodes share a reset seed, and the guarantee assumes independent ones."
    if level == 1:
        warnings.warn(
            f"{asked} is met only by alarming at the start of every episode: too many failures look nominal "
            f"{lead} steps ahead. Use a shorter lead, or raise epsilon.",
            stacklevel=2,
        )
    return MissCalibration(monitor.at_level(level, note=note), level, (low, high), n, missed)


def _failures(monitor: SafetyMonitor, given: list[Episode]) -> list[Episode]:
    for index, episode in enumerate(given):
        if episode.intervened:
            raise ValueError(
                f"A safety action intervened in episode {index}, and the failures that it prevented are "
                "missing. Record the episodes without a safety action (on_alarm=None)."
            )
    monitor.check_fresh(kept := [episode for episode in given if episode.failed is not False])
    return kept


def level_needed(monitor: SafetyMonitor, episode: Episode, lead: int) -> float:
    """The lowest level at which the alarm comes in time; infinite if there is none."""
    trace, end = monitor.score(episode), max(failure_step(episode) - lead + 1, 0)
    # An infinite statistic alarms at every level.
    return float(np.where(trace.statistic == np.inf, 0, trace.p_value)[:end].min(initial=np.inf))
