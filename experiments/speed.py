"""How fast is each public entry point, beside its fastest peer in the same run?"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from threadpoolctl import threadpool_limits

import safeimitate as si
from experiments import detector_speed
from experiments._cells import calibrated, prepare
from experiments._common import parser
from experiments._markdown import publish
from experiments._plant import LENGTH, Tape, VecTape, VectorTape, record
from experiments.detector_speed import race
from safeimitate.sb3 import VecSafetyWrapper


def plant_monitor(sensors: int, demos: int) -> tuple[si.SafetyMonitor, list[si.Episode]]:
    """A calibrated monitor, and episodes on which it stays quiet."""
    episodes = record(sensors, 99, 1)
    monitor = calibrated(Tape(episodes[0]), record(sensors, demos, 0), episodes)
    return monitor, [episode for episode in episodes if not monitor.score(episode).alarm.any()]


def playing(env: Any, actions: Iterable) -> Callable[[], None]:
    def play() -> None:
        env.reset()
        for action in actions:
            env.step(action)

    return play


def step_times(env: Any, actions: Sequence, repeats: int) -> np.ndarray:
    times = []
    for _ in range(repeats):
        env.reset()
        for action in actions:
            start = time.perf_counter()
            env.step(action)
            times.append(time.perf_counter() - start)
    return np.array(times)


def single(monitor: si.SafetyMonitor, episode: si.Episode, budget: float) -> dict[str, Any]:
    observations, actions, tape = list(episode.observations[:LENGTH]), list(episode.actions), Tape(episode)
    width, run, policy = monitor.judge.model.clone.width, monitor.start(), monitor.policy
    usual, alike = (
        PPO("MlpPolicy", tape, policy_kwargs={"net_arch": [w, w]}, device="cpu") for w in (64, width)
    )
    guarded = si.SafetyWrapper(Tape(episode), monitor, si.Recover())

    def live() -> None:
        run.reset()
        for observation, action in zip(observations, actions, strict=True):
            run.step(observation, action)

    calls = {
        "predict": lambda: [usual.predict(x) for x in observations],
        "alike": lambda: [alike.predict(x, deterministic=True) for x in observations],
        "bare": playing(tape, actions),
        "wrapper": playing(guarded, actions),
        "run.step": live,
        "score": lambda: monitor.score(episode),
        "policy": lambda: [policy(x) for x in observations],
    }
    us = dict(zip(calls, race(list(calls.values()), budget) / LENGTH, strict=True))
    us["wrapper"] -= us["bare"]
    median, tail = np.quantile(step_times(guarded, actions, 100), [0.5, 0.99])
    return {
        "widths": f"{width}, {monitor.judge.model.dynamics.networks.width}",
        "predict, µs": f"{us['predict']:.0f}",
        "wrapper, µs": f"{us['wrapper']:.1f}",
        **{
            f"{name} / predict": f"{us[name] / us['predict']:.3f}"
            for name in ("wrapper", "run.step", "score")
        },
        "p99 / median": f"{tail / median:.1f}",
        "predict / policy": f"{us['alike'] / us['policy']:.1f}",
    }


def vector(monitor: si.SafetyMonitor, quiet: list[si.Episode], slots: int, budget: float) -> dict[str, str]:
    episodes = [quiet[slot % len(quiet)] for slot in range(slots)]
    actions, model = (
        np.stack([e.actions for e in episodes], axis=1),
        PPO("MlpPolicy", Tape(quiet[0]), device="cpu"),
    )
    calls: list[Callable[[], Any]] = [lambda: [model.predict(x) for x in quiet[0].observations[:LENGTH]]]
    wrapper: Any
    for wrapper, tape in ((si.VectorSafetyWrapper, VectorTape), (VecSafetyWrapper, VecTape)):
        calls += [
            playing(wrapper(tape(episodes), monitor, si.Recover()), actions),
            playing(tape(episodes), actions),
        ]
    predict, *times = race(calls, budget)
    ratios = (np.subtract(times[::2], times[1::2]) / slots / predict).tolist()
    return {
        f"{name}, a slot / predict": f"{x:.3f}" for name, x in zip(("Gymnasium", "SB3"), ratios, strict=True)
    }


def others(folder: Path, quick: bool, budget: float) -> pd.DataFrame:
    cell = prepare("CartPole", "clean", quick)
    env, monitor, count = cell.env, cell.monitor, 4 if quick else 40
    model, observation = PPO("MlpPolicy", env, device="cpu"), monitor.example_observation
    ours, theirs = folder / "cartpole.monitor", folder / "cartpole.zip"
    X, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(random_state=0).fit(X[:900], y[:900])
    open_set = (
        si.OpenSetClassifier(FrozenEstimator(forest))
        .fit(X[:900], y[:900])
        .calibrate(X[900:1400], y[900:1400])
    )
    mapie = SplitConformalClassifier(forest, 0.95).conformalize(X[900:1400], y[900:1400])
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
        ("predict_set, 1 row", "MAPIE"): (
            lambda: open_set.predict_set(X[-1:]),
            lambda: mapie.predict_set(X[-1:]),
        ),
        ("predict_set, 1,797 rows", "MAPIE"): (lambda: open_set.predict_set(X), lambda: mapie.predict_set(X)),
        ("bayesian_surprise, 10⁵ pairs", "SciPy entropy"): (
            lambda: si.bayesian_surprise(p, q),
            lambda: entropy(p, q, axis=1),
        ),
        ("delta_max, 10⁵ pairs", "SciPy entropy"): (
            lambda: si.delta_max(p, q),
            lambda: entropy(p, q, axis=1),
        ),
    }
    table = {}
    for (name, peer), calls in pairs.items():
        for call in calls:
            call()  # compiling is not timed
        mine, other = race(calls, budget)
        table[name] = {"peer": peer, "ours, µs": f"{mine:,.0f}", "peer / ours": f"{other / mine:.1f}"}
    return pd.DataFrame(table).T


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
    return pd.DataFrame(table).T


def apart(*arguments: Any) -> dict[str, float]:
    """A measurement of `experiments._scaling`, with the time that its whole process took."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "experiments._scaling", *map(str, arguments)]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result | {"process, s": time.perf_counter() - start}


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "speed")
    parts = ("step", "scaling", "others", "workers", "detectors")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = options.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    quick, budget, saved, tables = args.quick, 1e-3 if args.quick else 0.1, args.out / "plant.monitor", {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if "step" in args.parts:
            sizes = [(4, 10)] if quick else [(4, 100), (8, 100), (376, 100), (17, 10), (17, 3000), (17, 300)]
            steps = {}
            for size in sizes:
                monitor, quiet = plant_monitor(*size)
                steps[size] = single(monitor, quiet[0], budget)
            tables["One step"] = pd.DataFrame(
                {f"{s} sensors, {n} demonstrations": steps[s, n] for s, n in sorted(steps)}
            ).T
            slots = {
                f"{n} slots": vector(monitor, quiet, n, budget) for n in ((8,) if quick else (1, 8, 64, 256))
            }
            tables["Vector environments"] = pd.DataFrame(slots).T
            monitor.save(saved)
            apart("first_step", saved)  # warms the cache
            runs = {"import, load and first step": apart("first_step", saved)}
            runs["one endless episode"] = apart("endless", saved, 10**4 if quick else 10**7)
            tables |= {name.capitalize(): pd.DataFrame([run]).round(2) for name, run in runs.items()}
        if "scaling" in args.parts and not quick:
            scaling = {
                f"{10**power:,} steps": apart("pipeline", 10**power, args.out) for power in (3, 4, 5, 6)
            }
            tables["Scaling, 17 sensors"] = pd.DataFrame(scaling).T.drop(columns="process, s").round(3)
        if "others" in args.parts:
            tables["Other entry points"] = others(args.out, quick, budget)
        if "workers" in args.parts and not quick:
            tables["Workers"] = workers()
        if "detectors" in args.parts:
            tables["Detectors: the peer's time over ours"] = detector_speed.speedups(
                pd.DataFrame(detector_speed.measure(quick))
            )
    publish(tables, args.out)


if __name__ == "__main__":
    main()
