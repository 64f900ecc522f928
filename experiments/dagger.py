"""How many expert labels does DAgger need to match the expert, if it asks always, on variance, or on alarms?

Every method starts from the same three demonstrations, and refits after the same number of new labels.
"""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

import safeimitate as si
from experiments._common import parser, run_jobs
from safeimitate_envs import TASKS, failed

TUNED_ON, UNTUNED = ("Pendulum", "Courier"), ("Reacher",)
METHODS = ("plain", "variance-gated", "alarm-gated")
DEMONSTRATIONS = 3
EPISODES_OF_LABELS = 3  # per round
MOST_EPISODES = 100  # per round
TOLERANCE = 0.03  # a clone this close to the expert's success rate has reached it
VARIANCE_QUANTILE = 0.8  # of the clone's own steps; a threshold from the demonstrations may never fire


def disagreement(policy: Any, observation: np.ndarray) -> float:
    """The variance between the ensembles' actions: of their means, or of their probabilities."""
    beliefs = policy.distributions(observation)
    continuous = isinstance(policy.action_space, Box)
    return float(sum((belief[:, 0] if continuous else belief).var(axis=0).sum() for belief in beliefs))


class Asking:
    """Drives with the clone, and keeps the expert's label for each step at which it is asked.

    With no threshold it is always asked and never drives (Ross, Gordon and Bagnell 2011). With one, it is
    asked, and drives, wherever the ensembles disagree by more (EnsembleDAgger's doubt rule).
    """

    def __init__(self, clone: Any, expert: Callable, threshold: float | None) -> None:
        self.clone, self.expert, self.threshold = clone, expert, threshold
        self.labelled: list[tuple[np.ndarray, Any]] = []

    def __call__(self, observation: np.ndarray) -> Any:
        if self.threshold is not None and disagreement(self.clone, observation) <= self.threshold:
            return self.clone(observation)
        self.labelled.append((observation, self.expert(observation)))
        return self.clone(observation) if self.threshold is None else self.labelled[-1][1]


def baseline(
    task: Any, demos: list[si.Episode], gated: bool, per_round: int, rounds: int, seed: int, stop: Callable
) -> None:
    """Only the clone of these fits is used, so a label need not be the action that was executed."""
    env, rng, labels = task.make(), np.random.default_rng(seed), 0
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=seed)
    for done in range(rounds + 1):
        clone = monitor.fit(demos).policy
        if stop(clone, labels) or done == rounds:
            return
        threshold = None
        if gated:
            own = si.rollout(env, clone, 10, seed=int(rng.integers(2**40)), progress=False)
            seen = [disagreement(clone, row) for episode in own for row in episode.observations]
            threshold = float(np.quantile(seen, VARIANCE_QUANTILE))
        wanted = labels + per_round
        for _ in range(MOST_EPISODES):
            driver = Asking(clone, task.expert, threshold)
            si.rollout(env, driver, 1, seed=int(rng.integers(2**40)), progress=False)
            if driver.labelled:
                demos = [*demos, si.Episode(*map(np.array, zip(*driver.labelled, strict=True)))]
                labels += len(driver.labelled)
            if labels >= wanted:
                break


def learning_curve(name: str, method: str, seed: int, rounds: int, tests: int) -> list[dict[str, Any]]:
    """The clone's success rate, alone, after each refit, until it reaches the expert's."""
    task, start = TASKS[name], time.process_time()
    env = task.make()
    demos = si.rollout(env, task.expert, DEMONSTRATIONS, seed=seed, progress=False)
    per_round = EPISODES_OF_LABELS * sum(map(len, demos)) // len(demos)

    def success(policy: Any) -> float:
        episodes = si.rollout(env, policy, tests, seed=500 + seed, failed=failed, progress=False)
        return 1 - float(np.mean([bool(episode.failed) for episode in episodes]))

    expert, curve = success(task.expert), []

    def stop(clone: Any, labels: int) -> bool:
        rate = success(clone)
        reached = rate >= expert - TOLERANCE - 1e-9
        point = {"labels": labels, "success": rate, "expert": expert, "reached": reached}
        seconds = time.process_time() - start
        curve.append({"task": name, "method": method, "seed": seed, **point, "seconds": seconds})
        return reached

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", si.UnfitCloneWarning)
        if method == "alarm-gated":
            si.dagger(
                env,
                task.expert,
                demos,
                rounds=rounds,
                episodes=MOST_EPISODES,
                labels_per_round=per_round,
                stop=lambda state: stop(state.monitor.policy, state.labels),
                seed=seed,
                progress=False,
            )
        else:
            baseline(task, demos, method == "variance-gated", per_round, rounds, seed, stop)
    return curve


def summary(curves: pd.DataFrame) -> pd.DataFrame:
    """Mean labels at the end of a run. Where a run never reached the expert, the true need is higher."""
    runs = curves.groupby(["task", "method", "seed"], sort=False).agg(
        first=("success", "first"),
        last=("success", "last"),
        expert=("expert", "last"),
        labels=("labels", "last"),
        reached=("reached", "last"),
    )
    groups = runs.groupby(["task", "method"], sort=False)
    table = groups.mean().assign(reached=groups["reached"].sum(), runs=groups.size()).reset_index()
    plain = table[table["method"] == "plain"].set_index("task")["labels"]
    return table.assign(of_plain=table["labels"] / table["task"].map(plain))


def plot(curves: pd.DataFrame, path: Path) -> None:
    from matplotlib.figure import Figure

    tasks = curves["task"].unique()
    figure = Figure((2.9 * len(tasks), 2.9), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(tasks), sharey=True, squeeze=False)[0], tasks, strict=True):
        own = curves[curves["task"] == task]
        for colour, method in zip(("0.45", "C1", "C0"), METHODS, strict=True):
            for index, (_, run) in enumerate(own[own["method"] == method].groupby("seed")):
                label = None if index else method
                axes.plot(run["labels"], run["success"], color=colour, lw=1.2, alpha=0.8, label=label)
                axes.plot(run["labels"].iloc[-1], run["success"].iloc[-1], "o", color=colour, ms=4)
        axes.axhline(own["expert"].mean(), color="k", ls=":", lw=1, label="expert")
        axes.set(title=task, xlabel="expert labels")
    figure.axes[0].set(ylabel="success rate of the clone alone")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=100)


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__, "dagger")
    options.add_argument("--tasks", nargs="+", default=[*TUNED_ON, *UNTUNED], choices=list(TASKS))
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--rounds", type=int, default=14, help="the most refits")
    args = options.parse_args(arguments)
    tasks, seeds, rounds, tests = (
        (["Courier"], 1, 1, 20) if args.quick else (args.tasks, args.seeds, args.rounds, 100)
    )
    jobs = [
        (task, method, seed, rounds, tests) for seed in range(seeds) for task in tasks for method in METHODS
    ]
    curves = pd.DataFrame([point for curve in run_jobs(learning_curve, jobs, args) for point in curve])
    table = summary(curves)
    curves.to_csv(args.out / "curves.csv", index=False)
    table.to_csv(args.out / "summary.csv", index=False)
    plot(curves, args.out / "dagger.png")
    print(table.round(2).to_string(index=False))
    return table


if __name__ == "__main__":
    main()
