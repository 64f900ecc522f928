"""With few demonstrations and no fault, does the clone's own drift raise the alarm before it fails?

The monitor is calibrated on the clone's successful rollouts. Where too few succeed, it is calibrated on fresh
episodes of the expert instead, which guarantees nothing about the clone's false alarms.
"""

import warnings

import pandas as pd

import safeimitate as si
from experiments._common import parser, run_jobs
from experiments._markdown import markdown
from safeimitate.assurance import judge_episodes
from safeimitate.conformal import required_size
from safeimitate_envs import TASKS, TUNING_TASKS, failed

ALPHA, LEAD = 0.05, 5
CLONE, EXPERT = "clone", "expert"


def trial(name: str, demonstrations: int, seed: int, episodes: int) -> pd.DataFrame:
    """One clone, as a row per test episode. It runs three times as many ``episodes`` for calibration."""
    task = TASKS[name]
    env = task.make()

    def record(policy: object, count: int, stream: int) -> list[si.Episode]:
        return si.rollout(env, policy, count, seed=100 * seed + stream, failed=failed, progress=False)

    with warnings.catch_warnings(action="ignore", category=si.UnfitCloneWarning):
        monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=seed)
        monitor.fit(record(task.expert, demonstrations, 0))
        rollouts = record(monitor.policy, 3 * episodes, 1)
        enough = sum(not episode.failed for episode in rollouts) >= required_size(ALPHA, None)
        monitor.calibrate(rollouts if enough else record(task.expert, 3 * episodes, 2), ALPHA)
    rows = judge_episodes({"nominal": record(monitor.policy, episodes, 3)}, monitor, lead=LEAD)
    return rows.assign(
        task=name, demonstrations=demonstrations, run=seed, calibrated_on=CLONE if enough else EXPERT
    )


def _share(events: pd.Series) -> str:
    return f"{events.mean():.0%} of {events.count()}" if events.count() else "–"


def _line(rows: pd.DataFrame) -> pd.Series:
    warned = rows[rows["warned"] == 1]
    causes = warned["cause"].value_counts(normalize=True).head(2)
    ahead = warned["failure_step"] - warned["alarm_step"]
    return pd.Series(
        {
            "Clone fails": f"{rows['failed'].mean():.0%}",
            "Failures alarmed in time": _share(rows["warned"]),
            "Median steps ahead": f"{ahead.median():.0f}" if len(warned) else "–",
            "Main causes": ", ".join(f"{cause} {share:.0%}" for cause, share in causes.items()) or "–",
            "False alarms": _share(rows["false_alarm"]),
        }
    )


def table(rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    lines = rows.groupby(by).apply(_line, include_groups=False).reset_index()
    return lines.rename(columns={column: column.replace("_", " ").capitalize() for column in by})


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    options = parser(__doc__, "few_demonstrations")
    options.add_argument("--tasks", nargs="+", default=list(TUNING_TASKS), choices=list(TASKS))
    options.add_argument("--seeds", type=int, default=1, help="clones per task and number of demonstrations")
    options.add_argument("--episodes", type=int, default=100, help="to test on; thrice as many calibrate")
    args = options.parse_args(arguments)
    jobs = [
        (task, demonstrations, seed, args.episodes)
        for seed in range(args.seeds)
        for task in args.tasks
        for demonstrations in (3, 10, 30)
    ]
    rows = pd.concat(
        run_jobs(trial, [("Reacher", 3, 0, 25)] if args.quick else jobs, args), ignore_index=True
    )
    rows.to_csv(args.out / "episodes.csv", index=False)
    print(markdown(table(rows, ["calibrated_on", "demonstrations"])), end="\n\n")
    # A clone that never fails says nothing about warnings.
    failing = rows[rows.groupby(["task", "demonstrations"])["failed"].transform("any")]
    if len(failing):
        print(markdown(table(failing, ["task", "demonstrations", "calibrated_on"])))
    return rows


if __name__ == "__main__":
    main()
