"""DAgger in which the expert takes over, and labels, only on an alarm."""

import copy
import dataclasses
import functools
import statistics
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from safeimitate.assurance._learners import as_learner
from safeimitate.assurance._misses import level_needed
from safeimitate.assurance.runs._conditions import NOMINAL, Conditions
from safeimitate.assurance.runs._fresh import drawn, generator
from safeimitate.assurance.runs._outcome import taken_over
from safeimitate.conformal import alarm_level, check_count
from safeimitate.episodes import Episode, as_episodes
from safeimitate.monitor import BlindCalibrationError, SafetyMonitor, UnfitCloneWarning
from safeimitate.policies import Policy, as_policy
from safeimitate.safety import KEEP, Fallback, Situation
from safeimitate.wrappers import SafetyWrapper

_FEWEST_SUCCESSES = 4
_GAIN, _WIDENING = 0.75, 4.0  # a share of the lowest failure rate so far, and a factor on the gate
_FEWEST_TO_SPARE = 9  # failures; of fewer, the signal "risk" needs all


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Round:
    """The state of `dagger` after a fit.

    Attributes:
        monitor: Fitted on ``demonstrations``. It is calibrated at ``alpha``, or at the lowest rate that the
            policy's successes support; with fewer than four, not at all.
        demonstrations: The first ones, and every stretch that the expert has driven since.
        labels: The actions asked of the expert so far, not counting the first demonstrations.
        takeovers: How often the expert has taken over so far.
        failure_rate: The share of its calibration episodes in which ``policy`` failed; None if unknown.
        gate: The alarm level at which the expert is called next; None if it takes turns from the start,
            since there is no calibration or the alarms' labels have stopped helping.
        policy: What the learner made of ``demonstrations``, or else the monitor's clone.
    """

    monitor: SafetyMonitor
    demonstrations: list[Episode]
    labels: int
    takeovers: int
    failure_rate: float | None
    gate: float | None
    policy: Any

    def __repr__(self) -> str:
        rate = "" if self.failure_rate is None else f", {self.failure_rate:.0%} of episodes fail"
        return f"Round({self.labels} labels from {self.takeovers} takeovers{rate})"


@dataclasses.dataclass(frozen=True)
class _Stints:
    """The expert and the learner's policy take turns, from the alarm on."""

    fallback: Fallback
    stint: int
    pause: int

    def fork(self) -> "_Stints":
        return dataclasses.replace(self, fallback=self.fallback.fork())

    def reset(self) -> None:
        self.fallback.reset()

    def __call__(self, situation: Situation) -> Any:
        if not self.pause:
            return self.fallback(situation)
        steps = situation.steps % (self.stint + self.pause)
        return self.fallback(dataclasses.replace(situation, steps=steps)) if steps < self.stint else KEEP


class _Turns:
    """The same with no monitor: a policy that starts ``phase`` steps into the first turn."""

    def __init__(self, policy: Policy, expert: Policy, stints: _Stints, phase: int) -> None:
        self._policy, self._expert, self._stints, self._phase = policy, expert, stints, phase
        self._step = 0

    def driven(self, step: Any) -> Any:
        return (step + self._phase) % (self._stints.stint + self._stints.pause) < self._stints.stint

    def reset(self) -> None:
        self._step = 0
        self._policy.reset()
        self._expert.reset()

    def __call__(self, observation: Any) -> Any:
        proposed, step, self._step = self._policy(observation), self._step, self._step + 1
        if self.driven(step) and not self.driven(step - 1):
            self._expert.reset()
        return self._expert(observation) if self.driven(step) else proposed


def dagger(
    env: Any,
    expert: Any,
    demos: Any,
    monitor: SafetyMonitor | None = None,
    *,
    learner: Any = None,
    rounds: int = 5,
    episodes: int = 20,
    labels_per_round: int | None = None,
    stint: int = 2,
    pause: int = 14,
    lead: int = 15,
    alpha: float = 0.05,
    calibration_episodes: int = 60,
    failed: Callable[[Episode], Any] | None = None,
    stop: Callable[[Round], Any] | None = None,
    seed: int | None = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> list[Round]:
    """Improve a policy with the expert's actions after alarms. Returns the first fit and every round's.

    Each round runs the policy under its monitor, adds what the expert did after each alarm to the
    demonstrations, trains again, and recalibrates on episodes of the new policy alone. Its failures there
    teach the signal "risk", which then calls the expert where the policy is about to fail.

    Args:
        env: A Gymnasium environment, or a function that makes one. The policy also runs unguarded in it.
        expert: The policy that takes over. It is asked only while it drives, and reset before each stint.
        demos: The first demonstrations.
        monitor: Gives the settings for every fit, and is not changed. By default, a plain `SafetyMonitor`.
        learner: imitation's ``BC`` trainer, which is trained further in each round, or a function from a
            list of `Episode` to a policy. By default, the monitor's clone is the policy.
        rounds: The most refits.
        episodes: The most guarded episodes per round.
        labels_per_round: Refit after the episode in which a round's labels reach this many.
        stint: After an alarm, the expert drives for this many steps at a time.
        pause: The policy drives this many steps between stints. With 0, the expert finishes the episode.
        lead: The level is raised until half the policy's failures are alarmed this many steps ahead.
        alpha: The false-alarm rate of the monitors that are returned, and the lowest level used.
        calibration_episodes: Unguarded episodes per round. They need no expert.
        failed: A predicate on the finished episode. By default, what ``info`` reports: see `Episode`.
        stop: Called with each `Round`; a true answer ends the loop.
        seed: Repeats the result, if ``monitor`` has a seed too or is left out.
        n_jobs: joblib's worker count. The result is the same for any count.
        progress: Show a progress bar, on a terminal.
    """
    from tqdm import tqdm

    for name, value in (("rounds", rounds), ("pause", pause), ("lead", lead)):
        check_count(name, value)
    enough = 1 if labels_per_round is None else labels_per_round
    for name, value in (("episodes", episodes), ("stint", stint), ("labels_per_round", enough)):
        check_count(name, value, 1)
    check_count("calibration_episodes", calibration_episodes, _FEWEST_SUCCESSES)
    alarm_level(calibration_episodes, alpha, remedy="Raise calibration_episodes")
    if not isinstance(monitor, SafetyMonitor | None):
        raise ValueError(f"monitor must be a SafetyMonitor or None, got {monitor!r}.")
    learn = None if learner is None else as_learner(learner)
    conditions, seed, stints = Conditions(env), drawn(seed), _Stints(Fallback(expert), stint, pause)
    spaces = conditions.spaces()
    template = SafetyMonitor(*spaces, seed=seed) if monitor is None else monitor
    rng = generator("dagger", seed)

    def run(policy: Any, count: int, guard: Any = None) -> list[Episode]:
        options: dict[str, Any] = {"failed": failed, "n_jobs": n_jobs, "progress": False}
        return conditions.run(NOMINAL, policy, count, guard, seed=int(rng.integers(2**40, 2**62)), **options)

    def refit(demos: list[Episode], labels: int, takeovers: int) -> Round:
        with warnings.catch_warnings(action="ignore", category=UnfitCloneWarning):  # DAgger is its remedy
            fitted = copy.copy(template).fit(demos)
            policy = fitted.policy if learn is None else learn(demos)
            own = run(policy, calibration_episodes)
            gate = _calibrate(fitted, own, alpha, lead)
        known = [episode.failed for episode in own if episode.failed is not None]
        return Round(fitted, demos, labels, takeovers, float(np.mean(known)) if known else None, gate, policy)

    def take_turns(policy: Any) -> Iterator[Episode]:
        drivers = as_policy(policy), stints.fallback.policy
        for driver in drivers:
            driver.act_in(spaces[1])
        turns = _Turns(*drivers, stints, int(rng.integers(stint + pause)))
        (episode,) = run(turns, 1)
        return _stretches(episode, turns.driven(np.arange(len(episode))))

    def collect(state: Round, count: int) -> list[Episode]:
        if state.gate is None:
            return [part for _ in range(count) for part in take_turns(state.policy)]
        guard = functools.partial(SafetyWrapper, monitor=state.monitor.at_level(state.gate), on_alarm=stints)
        guarded = run(state.policy, count, guard)
        return [part for own in guarded for part in _stretches(own, taken_over(own))]

    history = [latest := refit(list(as_episodes(demos)), 0, 0)]  # ``latest`` keeps its own gate
    for done in tqdm(range(rounds + 1), "DAgger", leave=False, disable=None if progress else True):
        last = history[-1]
        if (stop is not None and stop(last)) or done == rounds:
            break
        new: list[Episode] = []
        for count in [episodes] if labels_per_round is None else [1] * episodes:
            new += collect(last, count)
            if sum(map(len, new)) >= enough:
                break
        if new:
            latest = refit(
                last.demonstrations + new, last.labels + sum(map(len, new)), last.takeovers + len(new)
            )
        history.append(dataclasses.replace(latest, gate=_widened(latest, history)))
    return history


def _widened(state: Round, earlier: list[Round]) -> float | None:
    """The gate, opened further with each round that has brought no clear gain.

    Labels from the strangest states alone can cost a small learner its precision in the usual ones.
    """
    rates = [own.failure_rate or 0.0 for own in [*earlier, state]]
    if state.gate is None or not state.failure_rate:
        return state.gate
    stalls = sum(rate > _GAIN * min(rates[:at]) for at, rate in enumerate(rates) if at)
    gate = state.gate * _WIDENING**stalls
    return gate if gate < 1 else None


def _calibrate(monitor: SafetyMonitor, own: list[Episode], alpha: float, lead: int) -> float | None:
    """Calibrate on the policy's own episodes, and return the level at which to call the expert.

    A weak policy's successes are as strange as its failures, so at ``alpha`` it might never be called.
    """
    successes = sum(not episode.failed for episode in own)
    if successes < _FEWEST_SUCCESSES:
        return None
    # Failures from which the monitor has learned would seem easier to foresee than they are.
    failures = [episode for episode in own if episode.failed]
    spared = failures[::3] if len(failures) >= _FEWEST_TO_SPARE else []
    taught = [episode for episode in own if episode not in spared]
    try:
        monitor.calibrate(taught, max(alpha, 1 / (successes + 1)))
    except BlindCalibrationError:  # the policy is too erratic to be watched yet
        return None
    needs = [level_needed(monitor, episode, lead) for episode in spared or failures]
    return min(max(monitor.guarantee.level, statistics.median_low(needs or [0.0])), 1.0)


def _stretches(episode: Episode, driven: Any) -> Iterator[Episode]:
    """Each run of the expert's steps, as a demonstration.

    It has no outcome: `fit` would drop a failed one, but an expert who came too late still acted rightly.
    """
    edges = np.flatnonzero(np.diff(driven, prepend=False, append=False))
    for first, end in edges.reshape(-1, 2).tolist():
        yield episode.excerpt(first, end).replace(seed=episode.seed, source="the expert, in DAgger")
