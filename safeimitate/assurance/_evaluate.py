"""Monitors against faults, in the user's own environment."""

import functools
import secrets
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium as gym

from safeimitate.assurance._conditions import NOMINAL, Wrap, check_faults, factory, inject
from safeimitate.assurance._evaluation import Evaluation
from safeimitate.assurance._rows import judge
from safeimitate.episodes import Episode, rollout


def evaluate(
    env: Any,
    policy: Any,
    faults: Mapping[str, Wrap] | None,
    monitors: Any,
    episodes: int = 100,
    *,
    seed: int | None = None,
    failed: Callable[[Episode], Any] | None = None,
    within: int = 25,
    lead: int = 5,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Measure false alarms, caught faults and warned failures.

    Each condition is run once, unguarded and on the same seeds, and every monitor scores the same episodes.

    Args:
        env: A Gymnasium environment, or a function that makes one.
        policy: The policy to watch.
        faults: By name, functions that wrap an environment. A fault may report ``info["fault_onset"]``
            (otherwise 0) and ``info["fault_sensor"]``.
        monitors: A calibrated monitor, or several by name.
        episodes: How many to run in each condition.
        seed: Use another than the monitors were fitted and calibrated with. None draws a fresh one.
        failed: A predicate on the finished episode. By default, whether ``info["failure"]`` was ever set.
        within: A fault is caught if the first alarm comes 0 to this many steps after its onset.
        lead: A failure is warned of if the first alarm comes at least this many steps before it.
        n_jobs: joblib's worker count. The result is the same for any count.
        progress: Show a progress bar, on a terminal.
    """
    from tqdm import tqdm

    make, faults = factory(env), check_faults(faults)
    seed = secrets.randbits(53) if seed is None else seed
    run = functools.partial(
        rollout, policy=policy, episodes=episodes, seed=seed, failed=failed, n_jobs=n_jobs, progress=progress
    )

    def conditions() -> Iterator[tuple[str, list[Episode]]]:
        yield NOMINAL, run(make)
        for name in tqdm(faults, "Faults", leave=False, disable=None if progress else True):
            yield name, run(functools.partial(_faulty, make, name, faults[name]))

    return Evaluation(judge(conditions(), monitors, within, lead), int(within), int(lead), int(seed))


def _faulty(make: Callable[[], gym.Env], name: str, wrap: Wrap) -> gym.Env:
    return inject(name, wrap, make())
