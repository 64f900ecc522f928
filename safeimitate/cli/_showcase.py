"""What the demo does: a cloned CartPole policy meets two faults, with and without the guard."""

import functools
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym

import safeimitate as si
from safeimitate.cli._command import Answer, working
from safeimitate.cli._describe import columns
from safeimitate.cli._pictures import Pair, check_picture, draw_averted, draw_signals
from safeimitate_envs import TASKS, RandomActions, StuckSensor, failed

TASK = TASKS["CartPole"]
SENSORS = ("cart position", "cart speed", "pole angle", "pole spin")
_NOISE, _ALPHA = 0.02, 0.05
_DEMONSTRATIONS, _CALIBRATION = 50, 400


class Condition(NamedTuple):
    name: str
    fault: Callable[[gym.Env], gym.Env] | None
    backup: si.Fallback


_SAME_SENSORS = si.Fallback(TASK.expert)
_SPARE_SENSORS = si.Fallback(TASK.expert, observe=lambda situation: situation.info["true_observation"])
CONDITIONS = (
    Condition("no fault", None, _SAME_SENSORS),
    Condition(
        "erratic policy", functools.partial(RandomActions, severity=0.6, onset=TASK.onset), _SAME_SENSORS
    ),
    Condition(
        "stuck spin sensor",
        functools.partial(StuckSensor, severity=1.0, onset=TASK.onset, sensor=3),
        _SPARE_SENSORS,
    ),
)


def _environment(condition: Condition, guard: Callable[[gym.Env], gym.Env]) -> gym.Env:
    """A fault in the policy goes outside the guard, which must see the bad action; any other goes inside."""
    env, fault = TASK.make(_NOISE), condition.fault
    if fault is None:
        return guard(env)
    return fault(guard(env)) if fault.func.corrupts_policy else guard(fault(env))  # type: ignore[attr-defined]


def _prepare(seed: int) -> si.SafetyMonitor:
    env = TASK.make(_NOISE)
    demos = si.rollout(env, TASK.expert, _DEMONSTRATIONS, seed=3 * seed, failed=failed)
    with working("Cloning (a first run also compiles)"):
        monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=seed)
        monitor.fit([episode.replace(sensor_names=SENSORS) for episode in demos])
    rollouts = si.rollout(env, monitor.policy, _CALIBRATION, seed=3 * seed + 1, failed=failed)
    with working("Calibrating"):
        return monitor.calibrate(rollouts, _ALPHA)


def _run(monitor: si.SafetyMonitor, condition: Condition, count: int, seed: int) -> list[Pair]:
    guard = functools.partial(si.SafetyWrapper, monitor=monitor, on_alarm=condition.backup)
    bare, guarded = (
        si.rollout(_environment(condition, wrap), monitor.policy, count, seed=seed, failed=failed)
        for wrap in (lambda env: env, guard)
    )
    return [
        Pair(one, other, monitor.score(one), (one.infos or [{}])[0].get("fault_onset"))
        for one, other in zip(bare, guarded, strict=True)
    ]


def _counts(name: str, pairs: list[Pair]) -> dict[str, Any]:
    delays = [pair.delay for pair in pairs if pair.delay is not None]
    return {
        "condition": name,
        "episodes": len(pairs),
        "false_alarms": sum(pair.trace.first_alarm is not None for pair in pairs) - len(delays),
        "detections": None if pairs[0].onset is None else len(delays),
        "median_delay": statistics.median_low(delays) if delays else None,
        "failures_unguarded": sum(bool(pair.bare.failed) for pair in pairs),
        "failures_guarded": sum(bool(pair.guarded.failed) for pair in pairs),
    }


def _typical(pairs: list[Pair]) -> Pair:
    """Of the failures averted, or else of all episodes, the one with the median delay."""
    averted = [
        pair for pair in pairs if pair.bare.failed and not pair.guarded.failed and pair.delay is not None
    ]
    ranked = sorted(averted or pairs, key=lambda pair: pair.delay or 0)
    return ranked[len(ranked) // 2]


def showcase(output: Path, averted: Path | None, count: int, seed: int) -> Answer:
    paths = [output] if averted is None else [output, averted]
    for path in paths:
        check_picture(path)
    monitor = _prepare(seed)
    runs = {condition.name: _run(monitor, condition, count, 3 * seed + 2) for condition in CONDITIONS}
    shown = _typical(runs["erratic policy"])
    draw_signals(shown, output)
    if averted is not None:
        draw_averted(shown, averted)

    results = [_counts(name, pairs) for name, pairs in runs.items()]
    header = ("", "episodes", "false alarms", "detections", "median delay", "failures: unguarded", "guarded")
    lines = [
        f"Cloned a scripted CartPole expert from {_DEMONSTRATIONS} demonstrations, with noisy sensors.",
        f"Calibrated on {_CALIBRATION} episodes of the clone, so that on average {_ALPHA:.0%} alarm falsely.",
        "",
        columns([header, *(list(result.values()) for result in results)]),
        "",
        "Each fault begins in mid-episode, and the delay counts steps from then. The erratic policy picks",
        "60% of its actions at random. On an alarm the guard hands over to the expert, which reads a sound",
        "spare in place of the stuck sensor. Guarded and unguarded episodes share their seeds.",
        f"Wrote {' and '.join(map(str, paths))}.",
    ]
    return Answer("\n".join(lines), {"alpha": _ALPHA, "conditions": results, "plot": str(output)})
