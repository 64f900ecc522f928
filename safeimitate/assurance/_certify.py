"""An exact bound on the guarded system's failure rate, and the choice of a guard by Learn then Test.

Angelopoulos, Bates, Candès, Jordan and Lei (2021): a choice among candidates is valid if each is tested at a
level that controls the family-wise error, whatever rule then picks among those that passed.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from safeimitate.assurance._certificate import Candidate, Certificate, simultaneous
from safeimitate.assurance.runs._actions import Action, named_actions
from safeimitate.assurance.runs._checks import check_flag, listed
from safeimitate.assurance.runs._conditions import NOMINAL, Conditions
from safeimitate.assurance.runs._fresh import drawn, fresh_streams, generator
from safeimitate.assurance.runs._outcome import Outcome, columns, failures, outcome, overridden
from safeimitate.assurance.runs._stacking import Wrap
from safeimitate.conformal import binomial_upper_bound, check_count, check_level, required_size
from safeimitate.episodes import Episode
from safeimitate.monitor import SafetyMonitor
from safeimitate.wrappers import MonitorOrPath, SafetyWrapper, as_monitor

_BATCH = 500  # episodes held in memory at once; each batch has its own seed


def certify(
    env: Any,
    policy: Any,
    monitor: MonitorOrPath,
    on_alarm: Action | Sequence[Action] | Mapping[str, Action],
    episodes: int = 300,
    *,
    faults: Mapping[str, Wrap] | None = None,
    mix: Mapping[str, float] | None = None,
    confidence: float = 0.95,
    target: float | None = None,
    levels: Iterable[float] | None = None,
    failed: Callable[[Episode], Any] | None = None,
    halt_is_safe: bool = False,
    seed: int | None = None,
    max_steps: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Certificate:
    """Bound the failure rate of a policy under a monitor and a safety action, from fresh episodes.

    Args:
        env: A Gymnasium environment with no guard, or a function that makes one.
        policy: The policy to guard.
        monitor: A calibrated monitor, or the path of a saved one.
        on_alarm: The safety action, or several to choose from, in a list or by name. None only reports.
        episodes: How many to run for each candidate, and as many again with no guard.
        faults: By name, functions that wrap an environment. One with a true ``corrupts_policy``, on the
            function or on its wrapper, goes outside the guard; any other goes inside.
        mix: Each fault's probability per episode; the rest are nominal. By default every fault is as
            likely as none.
        confidence: The chance that the certificate is right.
        target: The failure rate to certify. It is needed for a choice.
        levels: Alarm levels to choose from, as for `SafetyMonitor.at_level`. By default the monitor's own.
        failed: A predicate on the finished episode, which sees the observations as they were before any
            fault. By default, what ``info`` reports: see `Episode`.
        halt_is_safe: Declare stopping safe. Otherwise a halted episode counts as a failure.
        seed: Repeats the result. Its episodes are not those of `rollout` or `evaluate` with the same seed.
        max_steps: Truncate episodes at this length.
        n_jobs: joblib's worker count. The result is the same for any count.
        progress: Show a progress bar, on a terminal.
    """
    from tqdm import tqdm

    conditions, seed = Conditions(env, faults), drawn(seed)
    shares, monitors = _shares(mix, list(conditions.faults)), _monitors(as_monitor(monitor), levels)
    guards = {
        (name, level): functools.partial(SafetyWrapper, monitor=each, on_alarm=action)
        for name, action in named_actions(on_alarm).items()
        for level, each in monitors.items()
    }
    confidence = check_level("confidence", confidence)
    target = None if target is None else check_level("target", target)
    _check_enough(episodes, target, confidence, len(guards))
    check_flag("halt_is_safe", halt_is_safe)

    # Multinomial counts are the same as a draw per episode, so the number of failures is exactly binomial.
    draws = generator("mix", seed).multinomial(episodes, list(shares.values())).tolist()
    counts = dict(zip(shares, draws, strict=True))
    batches = [(name, min(_BATCH, n - first)) for name, n in counts.items() for first in range(0, n, _BATCH)]
    streams = fresh_streams("certify", seed, [size for _, size in batches], monitors.values())
    options: dict[str, Any] = {"failed": failed, "max_steps": max_steps, "n_jobs": n_jobs, "progress": False}
    outcomes: dict[Any, list[Outcome]] = {key: [] for key in (None, *guards)}
    total = episodes * len(outcomes)
    with tqdm(
        total=total, desc="Certify", unit="episode", leave=False, disable=None if progress else True
    ) as bar:
        for (name, size), stream in zip(batches, streams, strict=True):
            for key, own in outcomes.items():
                own += conditions.run(name, policy, size, guards.get(key), outcome, seed=stream, **options)
                bar.update(size)

    unguarded, *guarded = map(columns, outcomes.values())
    each_confidence = simultaneous(confidence, len(guards))
    return Certificate(
        confidence=confidence,
        target=target,
        candidates=tuple(
            _candidate(*key, own, unguarded, counts, bool(halt_is_safe), each_confidence)
            for key, own in zip(guards, guarded, strict=True)
        ),
        mix=shares,
        counts=counts,
        unguarded_failures=_by_condition(unguarded.failed, counts),
        halt_is_safe=bool(halt_is_safe),
        unreached=int(unguarded.unreached.sum()),
        distinct=len(np.unique(unguarded.content)),
        longest=max(int(own.steps.max()) for own in (unguarded, *guarded)),
        source=outcomes[None][0].source,
        seed=seed,
    )


def _shares(mix: Any, faults: list[str]) -> dict[str, float]:
    names = [NOMINAL, *faults]
    if mix is None:
        return dict.fromkeys(names, 1 / len(names))
    if not isinstance(mix, Mapping) or set(mix) - {NOMINAL} != set(faults):
        raise ValueError(f"mix must give a probability for each of the faults {faults}, got {mix!r}.")
    sound = all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in mix.values())
    rest = 1 - math.fsum(mix.values()) if sound else math.nan
    if not -1e-9 <= rest <= (1e-9 if NOMINAL in mix else 1):
        raise ValueError(
            f"mix must hold probabilities that sum to at most 1, or to 1 with 'nominal'; got {dict(mix)}."
        )
    shares = {NOMINAL: round(max(rest, 0), 12), **mix}
    return {name: float(shares[name]) / math.fsum(shares.values()) for name in names}


def _monitors(monitor: SafetyMonitor, levels: Any) -> dict[float, SafetyMonitor]:
    """By the level that each attains: levels that alarm alike are one candidate."""
    monitors = [copy.copy(monitor)] if levels is None else [*map(monitor.at_level, listed(levels))]
    if not monitors:
        raise ValueError("levels is empty. Leave it out to use the monitor's own level.")
    return {each.guarantee.level: each for each in monitors}


def _check_enough(episodes: int, target: float | None, confidence: float, candidates: int) -> None:
    check_count("episodes", episodes, 1)
    if target is None:
        if candidates > 1:
            raise ValueError(f"To choose among {candidates} candidates, give a failure rate as target.")
    elif episodes < (needed := required_size(target, simultaneous(confidence, candidates))):
        raise ValueError(
            f"target={target:g} with confidence={confidence:g} and {candidates} candidate(s) needs at least "
            f"{needed} episodes even if none fails, got {episodes}. Run more, or raise the target."
        )


def _by_condition(failed: np.ndarray, counts: dict[str, int]) -> dict[str, int]:
    """The failures in each condition, of episodes in the order of ``counts``."""
    parts = np.split(failed, np.cumsum(list(counts.values()))[:-1])
    return {name: int(part.sum()) for name, part in zip(counts, parts, strict=True)}


def _candidate(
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
        failures=_by_condition(failed, counts),
        bound=binomial_upper_bound(int(failed.sum()), len(own), confidence),
        failure_rate=float(failed.mean()),
        alarm_rate=float(own.alarm.mean()),
        halt_rate=float(own.halted.mean()),
        handed_over=float(replaced / max(steps, 1)),
        intrusion=float(lost.sum() / total.sum()),
        harmed=int((failed & ~unguarded.failed).sum()),
    )
