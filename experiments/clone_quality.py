"""How good is the clone from 50 demonstrations, and how quick to train, beside imitation's BC?

BC runs under the Python given as --imitation, with its default settings and on all the demonstrations. It is
credited with its best checkpoint. Both policies act deterministically, on the same starts.
"""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import pandas as pd

import safeimitate as si
from experiments._common import parser, run_jobs
from experiments._markdown import markdown
from safeimitate.models import train_clone
from safeimitate_envs import TASKS, TUNING_TASKS, Task, failed

DEMONSTRATIONS = 50
BC_BATCH = 32
SAME = 0.02  # a normalised return this close to the clone's has reached it


def timed_fit(env: gym.Env, demos: list[si.Episode], seed: int) -> tuple[si.SafetyMonitor, float]:
    """A fitted monitor, and the CPU seconds that went into its policy ensembles."""
    spent = []

    def timed(*arguments: Any) -> Any:
        start = time.process_time()
        networks = train_clone(*arguments)
        spent.append(time.process_time() - start)
        return networks

    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=seed)
    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        monitor.fit(demos[:3])  # neither side is charged for imports, nor for loading compiled code
    with mock.patch("safeimitate.monitor.fitting._fit.train_clone", timed):
        return monitor.fit(demos), spent[0]


def bc_checkpoints(
    python: str, space: Any, demos: list[si.Episode], batches: np.ndarray, seed: int
) -> list[tuple[Callable, float]]:
    """BC's policy after each number of ``batches``, with the CPU seconds up to there."""
    observations = np.concatenate([episode.observations[: len(episode)] for episode in demos])
    discrete = isinstance(space, gym.spaces.Discrete)
    given: dict = {"n": space.n} if discrete else {"bounds": [space.low, space.high]}
    given |= {"observations": observations, "actions": np.concatenate([episode.actions for episode in demos])}
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "demonstrations.npz"), Path(folder, "checkpoints.npz")
        np.savez(source, batches=batches, seed=seed, **given)
        subprocess.run(
            [python, "-P", Path(__file__).with_name("_imitation_bc.py"), source, target], check=True
        )
        with np.load(target) as file:
            stored = dict(file)

    def policy(index: int) -> Callable:
        *hidden, last = [(stored[f"weight{k}"][index], stored[f"bias{k}"][index]) for k in range(3)]

        def act(values: np.ndarray) -> Any:
            for weight, bias in hidden:
                values = np.tanh(values @ weight + bias)
            values = values @ last[0] + last[1]
            return values.argmax(-1) if discrete else values.clip(space.low, space.high).astype(np.float32)

        return act

    if not np.allclose(policy(-1)(observations[:200]), stored["probe"], atol=1e-3):
        raise RuntimeError("The exported weights do not act as imitation's own policy does.")
    return [(policy(index), seconds) for index, seconds in enumerate(stored["seconds"])]


def performance(task: Task, policy: Any, episodes: int, seed: int) -> tuple[float, float]:
    """The return, with 0 for random actions and 1 for the expert, and the failure rate."""
    runs = si.rollout(task.make(), policy, episodes, seed=seed, failed=failed, progress=False)
    gained = np.mean([run.rewards.sum() for run in runs]) - task.random_return  # type: ignore[union-attr]
    return gained / (task.expert_return - task.random_return), sum(
        bool(run.failed) for run in runs
    ) / episodes


def compare(name: str, seed: int, python: str | None, most_batches: int, episodes: int) -> dict[str, Any]:
    task = TASKS[name]
    env, choosing, testing = task.make(), 100 * seed + 1, 100 * seed + 2
    demos = si.rollout(env, task.expert, DEMONSTRATIONS, seed=100 * seed, progress=False)
    monitor, seconds = timed_fit(env, demos, seed)
    row: dict[str, Any] = {"task": name, "seed": seed, "seconds": seconds}
    row["return"], row["fails"] = performance(task, monitor.policy, episodes, testing)
    if python is None:
        return row

    batches = np.geomspace(most_batches / 128, most_batches, 15).astype(int)
    policies, times = zip(
        *bc_checkpoints(python, env.action_space, demos, np.unique(batches), seed), strict=True
    )
    ours, *curve = (performance(task, p, episodes // 4, choosing)[0] for p in (monitor.policy, *policies))
    reached = [spent for spent, value in zip(times, curve, strict=True) if value >= ours - SAME]
    best = len(curve) - 1 - int(np.argmax(curve[::-1]))  # among equals, the longest trained
    row["bc_return"], row["bc_fails"] = performance(task, policies[best], episodes, testing)
    epochs = most_batches * BC_BATCH / sum(map(len, demos))
    return row | {"bc_seconds": min(reached, default=np.nan), "bc_budget": times[-1], "bc_epochs": epochs}


def pendulum_file(path: Path, seed: int, episodes: int) -> dict[str, float]:
    """The clone of imitation's Pendulum expert, and its monitor under stronger gravity."""
    env = gym.make("Pendulum-v1")
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=seed).fit(si.load_episodes(path))
    monitor.calibrate(si.rollout(env, monitor.policy, min(episodes, 300), seed=1, progress=False))
    nominal = si.rollout(env, monitor.policy, episodes, seed=2, progress=False)
    heavy = si.rollout(gym.make("Pendulum-v1", g=12), monitor.policy, episodes // 5, seed=3, progress=False)
    returns = np.array([episode.rewards for episode in nominal]).sum(axis=1)
    alarms = [np.mean([monitor.score(episode).alarm.any() for episode in runs]) for runs in (nominal, heavy)]
    return {
        "Episodes": episodes,
        "Mean return": returns.mean(),
        "Standard error": returns.std() / episodes**0.5,
        "Alarms at gravity 10": alarms[0],
        "Alarms at gravity 12": alarms[1],
    }


def _line(row: pd.Series) -> dict[str, str]:
    line = {
        "Task": row["task"] + " †" * TASKS[row["task"]].held_out,
        "Return": f"{row['return']:.2f}",
        "Fails": f"{row['fails']:.0%}",
        "Cloning": f"{row['seconds']:.2f} s",
    }
    if "bc_return" not in row:
        return line
    never = np.isnan(row["bc_seconds"])
    ratio = row["seconds"] / row["bc_budget" if never else "bc_seconds"]
    return line | {
        "BC's return": f"{row['bc_return']:.2f}",
        "BC fails": f"{row['bc_fails']:.0%}",
        "BC's epochs": f"{row['bc_epochs']:.0f}",
        "BC to the same return": f"not in {row['bc_budget']:.0f} s"
        if never
        else f"{row['bc_seconds']:.2f} s",
        "Time over BC's": "under " * int(never) + f"{ratio:.2f}",
    }


def main(arguments: list[str] | None = None) -> tuple[pd.DataFrame, dict[str, float]]:
    options = parser(__doc__, "clone_quality")
    options.add_argument("--imitation", metavar="PYTHON", help="a Python that has imitation; else no BC")
    options.add_argument("--pendulum", metavar="FILE", type=Path, help="imitation's Pendulum rollouts")
    options.add_argument("--tasks", nargs="*", default=list(TUNING_TASKS), choices=list(TASKS))
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--batches", type=int, default=16_000, help=f"BC's budget, in batches of {BC_BATCH}")
    args = options.parse_args(arguments)
    tasks, batches, episodes = (["Reacher"], 256, 12) if args.quick else (args.tasks, args.batches, 200)
    jobs = [(task, args.seed, args.imitation, batches, episodes) for task in tasks]
    rows, figures = pd.DataFrame(run_jobs(compare, jobs, args)), {}
    rows.to_csv(args.out / "tasks.csv", index=False)
    print(markdown(pd.DataFrame([_line(row) for _, row in rows.iterrows()])))
    if args.pendulum:
        (figures,) = run_jobs(pendulum_file, [(args.pendulum, args.seed, 40 if args.quick else 2000)], args)
        print("", markdown(pd.DataFrame([figures]).map("{:.4g}".format)), sep="\n")
    return rows, figures


if __name__ == "__main__":
    main()
