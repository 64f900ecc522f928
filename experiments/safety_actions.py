"""Which safety action prevents failures, and at what cost? Each runs on the same seeds as doing nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binomtest

import safeimitate as si
from experiments import _cells
from experiments._common import parser, run_jobs
from experiments._markdown import publish
from safeimitate_envs import FAULT_GROUPS, TASKS, failed

NOTHING, ORACLE = "no guard", "hand-over at onset"
SOUND, FAULTY, RECOVER = "Fallback, sound sensors", "Fallback, same sensors", "Recover"
KEYS = ["task", "sensors", "fault", "severity", "episode"]


class HandOverAtOnset(gym.Wrapper):
    """The best that a fallback can do: it is told when the fault begins, and sees the true state."""

    def __init__(self, env: gym.Env, expert: Callable[[Any], Any], begun: Callable[[], bool]) -> None:
        super().__init__(env)
        self._expert, self._begun = expert, begun
        self._truth: Any = None

    def _note(self, observation: Any, info: dict[str, Any]) -> None:
        self._truth = info.get("true_observation", observation)

    def reset(self, **options: Any) -> tuple[Any, dict]:  # type: ignore[override]
        observation, info = self.env.reset(**options)
        self._note(observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        over = self._begun()
        action = self._expert(self._truth) if over else action
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._note(observation, info)
        return observation, reward, terminated, truncated, {**info, "safety": {"intervened": over}}


def true_observation(situation: si.Situation) -> Any:
    return situation.info.get("true_observation", situation.observation)


def safety_actions(expert: Callable[[Any], Any]) -> dict[str, Any]:
    return {
        NOTHING: None,
        ORACLE: None,
        SOUND: si.Fallback(expert, observe=true_observation),
        FAULTY: si.Fallback(expert),
        RECOVER: si.Recover(),
        "Project": si.Project(),
        "Hold": si.Hold(),
    }


def guarded(cell: _cells.Cell, name: str, action: Any, wrap: Any) -> gym.Env:
    """A behaviour fault stands for the policy, so it goes outside the guard; any other goes inside."""

    def guard(env: gym.Env) -> gym.Env:
        if name == ORACLE:
            return HandOverAtOnset(env, cell.task.expert, lambda: fault.age >= 0)
        return env if action is None else si.SafetyWrapper(env, cell.monitor, action)

    if wrap is None:
        return guard(cell.env)
    fault = wrap(guard(cell.env) if wrap.corrupts_policy else cell.env)
    return fault if wrap.corrupts_policy else guard(fault)


def run_cell(task: str, sensors: str, episodes: int, quick: bool) -> pd.DataFrame:
    cell = _cells.prepare(task, sensors, quick)
    conditions: list[tuple[str, str, Any, int]] = [("nominal", "", None, 10 * episodes)]
    for severity in _cells.SEVERITIES:
        faults = cell.task.faults(severity, _cells.NOISES[sensors])
        conditions += [(fault, severity, wrap, episodes) for fault, wrap in faults.items()]
    rows = []
    for name, action in safety_actions(cell.task.expert).items():
        if name == "Project" and quick:
            continue  # it needs more held-out demonstrations
        for fault, severity, wrap, count in conditions:
            if name == ORACLE and wrap is None:
                continue  # with no fault there is no onset
            if name in ("Project", "Hold"):
                count = -(-count // 4)  # these two only place themselves on the plot
            env = guarded(cell, name, action, wrap)
            seed = _cells.TEST + (severity == "mild")  # so that a fault's episodes are independent
            played = si.rollout(env, cell.policy, count, seed=seed, failed=failed, progress=False)
            for index, episode in enumerate(played):
                safety = [info.get("safety", {}) for info in episode.infos or ()]
                outcome = {
                    "failed": bool(episode.failed or episode.halted),
                    "halted": episode.halted,
                    "return": float(np.sum(episode.rewards)),  # type: ignore[arg-type]
                    "handed_over": np.mean([step.get("intervened", False) for step in safety]),
                }
                keys = zip(KEYS, (task, sensors, fault, severity, index), strict=True)
                rows.append(dict(keys, action=name, **outcome))
    return pd.DataFrame(rows)


def paired(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """One line per episode and one column per safety action."""
    return rows.pivot(index=KEYS, columns="action", values=column)[rows["action"].unique()].astype(float)


def failures(outcomes: pd.DataFrame) -> pd.DataFrame:
    groups = outcomes.index.get_level_values("fault").map(FAULT_GROUPS)
    table = pd.concat([outcomes.groupby(groups, sort=False).sum(), outcomes.sum().to_frame("all").T]).astype(
        int
    )
    gain = table.rsub(table[NOTHING], axis=0)
    for name, short in ((SOUND, "sound"), (FAULTY, "same")):
        table[f"prevented, {short}"] = (gain[name] / gain[ORACLE]).map("{:.1%}".format)
    table["Recover / no guard"] = (table[RECOVER] / table[NOTHING]).map("{:.2f}".format)
    return table


def harm(outcomes: pd.DataFrame) -> pd.DataFrame:
    """The task and fault pairs in which Recover does worst, by McNemar's exact one-sided test."""
    table = {}
    for (task, fault), pair in outcomes.groupby(["task", "fault"]):
        change = pair[RECOVER] - pair[NOTHING]
        worse, better = int((change > 0).sum()), int((change < 0).sum())
        p = binomtest(worse, worse + better, alternative="greater").pvalue if worse else 1.0
        table[f"{task}, {fault}"] = {"episodes": len(pair), "made to fail": worse, "saved": better, "p": p}
    worst = pd.DataFrame.from_dict(table, orient="index").nsmallest(5, "p").round(3)
    return worst.rename_axis(f"worst of {len(table)} pairs")


def nominal_cost(rows: pd.DataFrame) -> pd.DataFrame:
    """The change in nominal return, as a share of the way from a random policy to the expert."""
    returns = paired(rows[rows["fault"] == "nominal"], "return").groupby("task", sort=False).mean()
    spans = returns.index.map(lambda name: TASKS[name].expert_return - TASKS[name].random_return)
    change = returns[[SOUND, RECOVER]].sub(returns[NOTHING], axis=0)
    table = {f"{name}, of return": change[name] / returns[NOTHING].abs() for name in change}
    table |= {f"{name}, normalised": change[name] / spans for name in change}
    return pd.DataFrame(table).map("{:+.2%}".format)


def plot(rows: pd.DataFrame, path: Path) -> None:
    rows = rows[rows["fault"] != "nominal"]
    rows = rows[rows["episode"] <= rows.groupby("action")["episode"].max().min()]  # the seeds that all ran on
    groups = rows.groupby(rows["fault"].map(FAULT_GROUPS), sort=False)
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    panels = figure.subplots(1, len(groups), sharex=True, sharey=True)
    for panel, (group, part) in zip(panels, groups, strict=True):
        means = part.groupby("action", sort=False)[["handed_over", "failed"]].mean()
        for (name, point), marker in zip(means.iterrows(), "X*osD^v", strict=False):
            panel.scatter(*point, label=name, marker=marker, s=70, alpha=0.8)
        panel.set(
            title=f"{group} faults", xlabel="share of steps overridden", xlim=(-0.06, 1), ylim=(-0.04, 1)
        )
    panels[0].set_ylabel("share of episodes that fail")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, dpi=100)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "safety_actions")
    _cells.add_options(options)
    options.set_defaults(episodes=8)
    args = options.parse_args(arguments)
    rows = pd.concat(run_jobs(run_cell, _cells.cells(args), args), ignore_index=True)
    rows.to_parquet(args.out / "episodes.parquet")
    plot(rows, args.out / "safety_actions.png")
    outcomes = paired(rows[rows["fault"] != "nominal"], "failed")[[NOTHING, ORACLE, SOUND, FAULTY, RECOVER]]
    halts = rows["halted"][rows["action"] == RECOVER].sum()
    title = f"Failures in {len(outcomes):,} faulty episodes; Recover halted {halts}"
    publish(
        {title: failures(outcomes), "Harm": harm(outcomes), "Nominal return": nominal_cost(rows)}, args.out
    )


if __name__ == "__main__":
    main()
