"""Which detector makes the best state signal? Each is the monitor's only signal, on the tuning tasks."""

import time
import warnings
from collections.abc import Sequence

import pandas as pd

import safeimitate as si
from experiments._common import parser, run_jobs
from experiments._markdown import publish
from safeimitate.assurance import summarise
from safeimitate.detectors import DETECTORS
from safeimitate_envs import TASKS, failed

NAMES = ("CartPole", "Pendulum", "MountainCar", "Courier", "HalfCheetah")


def run_task(name: str, quick: bool) -> pd.DataFrame:
    task = TASKS[name]
    env = task.make(0.02)
    demos, rollouts = (
        si.rollout(env, task.expert, n, seed=n, failed=failed) for n in ((5, 19) if quick else (50, 199))
    )
    monitors, costs = {}, {}
    for label in ("landmarks", "IsolationForest", "LODA", "KNN")[: 2 if quick else None]:
        detector = DETECTORS[label]() if label in DETECTORS else None
        monitor = si.SafetyMonitor(
            env.observation_space, env.action_space, seed=0, signals=["state"], detector=detector
        )
        with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
            monitors[label] = monitor.fit(demos).calibrate(rollouts)
        run, episode, start = monitor.start(), rollouts[0], time.process_time()
        for observation, action in zip(episode.observations, episode.actions, strict=False):
            run.step(observation, action)
        costs[label] = 1e6 * (time.process_time() - start) / len(episode)
    faults = task.faults("severe")
    rows = si.evaluate(task.make(0.02), task.expert, faults, monitors, 2 if quick else 20, seed=0).rows
    return rows.assign(task=name, cost=rows["monitor"].map(costs))


def main(arguments: Sequence[str] | None = None) -> None:
    args = parser(__doc__, "state_detectors").parse_args(arguments)
    rows = pd.concat(
        run_jobs(run_task, [(name, args.quick) for name in NAMES[: 1 if args.quick else None]], args)
    )
    table = (
        summarise(rows, "monitor", over=["task"]).set_index("monitor")[["caught", "warned", "auroc"]].round(2)
    )
    publish(
        {
            "The state signal alone": table.assign(
                **{"µs a step": rows.groupby("monitor")["cost"].mean().round()}
            )
        },
        args.out,
    )


if __name__ == "__main__":
    main()
