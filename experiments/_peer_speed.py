"""The entry points outside the control loop, each beside its peer, and on more workers."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from crepes import ConformalClassifier
from mapie.classification import SplitConformalClassifier
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import safeimitate as si
from experiments._cells import prepare
from experiments._timing import against, race


def _open_sets(held_out: int) -> dict[tuple[str, str], tuple[Callable, Callable]]:
    """Calibrated on so many digits. From about 800 on, the forest can rule a class out, and so has to run."""
    X, y = load_digits(return_X_y=True)
    train, calibration = ((X[rows], y[rows]) for rows in (slice(900), slice(900, 900 + held_out)))
    forest = RandomForestClassifier(random_state=0).fit(*train)
    ours = si.OpenSetClassifier(FrozenEstimator(forest)).fit(*train).calibrate(*calibration)
    theirs = SplitConformalClassifier(forest, 0.95).conformalize(*calibration)
    return {
        (f"predict_set, {size}, calibrated on {held_out}", "MAPIE"): (
            partial(ours.predict_set, rows),
            partial(theirs.predict_set, rows),
        )
        for size, rows in (("1 row", X[-1:]), ("1,797 rows", X))
    }


def others(folder: Path, quick: bool, budget: float) -> pd.DataFrame:
    cell = prepare("CartPole", "clean", quick)
    env, monitor, count = cell.env, cell.monitor, 4 if quick else 40
    model, observation = PPO("MlpPolicy", env, device="cpu"), monitor.example_observation
    ours, theirs = folder / "cartpole.monitor", folder / "cartpole.zip"
    p, q = np.random.default_rng(0).dirichlet(np.ones(6), (2, 100_000))
    pairs: dict[tuple[str, str], tuple[Callable, Callable]] = {
        ("rollout", "SB3 evaluate_policy, same policy"): (
            lambda: si.rollout(env, monitor.policy, count, seed=1),
            lambda: evaluate_policy(monitor.policy, env, count, warn=False),  # type: ignore[arg-type]
        ),
        ("action_set", "SB3 predict"): (
            lambda: monitor.action_set(observation, 0.4),
            lambda: model.predict(observation),
        ),
        ("save", "SB3 save"): (lambda: monitor.save(ours), lambda: model.save(theirs)),
        ("load", "SB3 load"): (lambda: si.SafetyMonitor.load(ours), lambda: PPO.load(theirs)),
        **_open_sets(500),
        **_open_sets(897),
        ("p_values, 10⁴ scores", "crepes"): (
            lambda: si.conformal.p_values(np.sort(p[:1000, 0]), q[:10_000, 0]),
            lambda: ConformalClassifier().fit(p[:1000, 0]).predict_p(q[:10_000, :1], smoothing=False),
        ),
    }
    for measure in si.delta_max, si.delta_star, si.bayesian_surprise:
        for size, rows in ("1 pair", 0), ("10⁵ pairs", slice(None)):
            calls = partial(measure, p[rows], q[rows]), partial(entropy, p[rows], q[rows], axis=-1)
            pairs[f"{measure.__name__}, {size}", "SciPy entropy"] = calls
    table = {}
    for (name, peer), both in pairs.items():
        for call in both:
            call()  # compiling is not timed
        mine, other = race(both, budget)
        table[name] = {"Ours, µs": f"{mine:,.0f}", "Peer": peer, "Ours / peer": against(mine / other, 0.5, 2)}
    return pd.DataFrame(table).T.rename_axis("Call")


def workers() -> pd.DataFrame:
    cell = prepare("LunarLander", "clean", False)
    make, faults = cell.task.make, dict(list(cell.task.faults("severe").items())[:2])
    calls: dict[str, Callable[..., Any]] = {
        "rollout": lambda **o: si.rollout(make, cell.policy, 600, **o),
        "evaluate": lambda **o: si.evaluate(make, cell.policy, faults, cell.monitor, 200, **o),
        "certify": lambda **o: si.certify(make, cell.policy, cell.monitor, si.Halt(), 300, **o),
    }
    si.rollout(make, cell.policy, 20, n_jobs=2)  # start the workers
    table: dict[str, dict[str, float]] = {name: {} for name in calls}
    for name, call in calls.items():
        for jobs in (1, 2):
            start = time.perf_counter()
            call(seed=5, n_jobs=jobs)
            table[name][f"{jobs} worker{'s' * (jobs > 1)}, s"] = round(time.perf_counter() - start, 1)
    return pd.DataFrame(table).T.rename_axis("Call")
