"""At the same false-alarm rate, which monitor catches more faults, and sooner?

Every monitor scores the same episodes of every task, fault and severity, with clean and with noisy sensors.
"""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import ttest_1samp

import safeimitate as si
from experiments import _cells
from experiments._ablation import PER_STEP, other_monitors
from experiments._common import parser, run_jobs
from experiments._markdown import publish
from experiments.baselines import BASELINES
from safeimitate.assurance import judge_episodes, summarise
from safeimitate_envs import FAULT_GROUPS, HELD_OUT_FAULTS, TASKS, failed

OURS = "safeimitate"
CONDITION = ["task", "sensors", "severity"]


def run_cell(name: str, sensors: str, episodes: int, quick: bool, expert: bool, alone: bool) -> pd.DataFrame:
    cell = _cells.prepare(name, sensors, quick, "expert" if expert else "clone")
    monitors = {OURS: cell.monitor} | ({} if alone else other_monitors(cell, quick))
    options = {"seed": _cells.TEST, "failed": failed, "progress": False}
    conditions = {"nominal": si.rollout(cell.env, cell.policy, 10 * episodes, **options)}  # type: ignore[arg-type]
    for severity in _cells.SEVERITIES:
        for fault, wrap in cell.task.faults(severity, _cells.NOISES[sensors]).items():
            conditions[f"{fault} {severity}"] = si.rollout(wrap(cell.env), cell.policy, episodes, **options)  # type: ignore[arg-type]
    rows = judge_episodes(conditions, monitors)
    rows[["fault", "severity"]] = rows["fault"].str.partition(" ")[[0, 2]]
    # Tasks draw different episodes from one seed, so only episodes of the same task count as paired.
    return rows.assign(task=name, sensors=sensors, seed=rows["seed"] + 2**32 * list(TASKS).index(name))


def shown(table: pd.DataFrame, measure: str, digits: int = 2) -> pd.Series:
    """A measure with its 95 % interval, as text."""
    values = table[[measure, f"{measure}_low", f"{measure}_high"]].to_numpy()
    text = ["–" if pd.isna(v) else f"{v:.{digits}f} ({a:.{digits}f}–{b:.{digits}f})" for v, a, b in values]
    return pd.Series(text, table.index)


def by(rows: pd.DataFrame, *columns: str) -> pd.DataFrame:
    return summarise(rows, list(columns), over=CONDITION).set_index(list(columns))


def headline(rows: pd.DataFrame) -> pd.DataFrame:
    split, both = by(rows, "sensors", "monitor"), by(rows, "monitor")
    columns = {f"caught, {name}": shown(split.loc[name], "caught", 3) for name in rows["sensors"].unique()}
    columns |= {
        "false alarms": shown(both, "false_alarm", 3),
        "median delay": both["delay"].map("{:.0f}".format),
    }
    columns |= {"failures warned": shown(both, "warned"), "AUROC": both["auroc"].map("{:.2f}".format)}
    return pd.DataFrame(columns)


def against_best(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Per task or fault: ours, the best baseline there, and a paired test that any baseline is better."""
    table = {}
    for key, group in rows[rows["faulty"]].groupby(column, sort=False):
        caught = by(group, "monitor")["caught"]
        own = by(group[group["monitor"] == OURS], "sensors")["caught"]
        table[key] = {f"ours, {name}": f"{value:.2f}" for name, value in own.items()}
        if len(caught) > 1:
            best = caught.drop(OURS).idxmax()
            paired = group.pivot_table("caught", "seed", "monitor")
            gains = paired.drop(columns=OURS).sub(paired[OURS], axis=0)
            tests = [
                ttest_1samp(gain, 0, alternative="greater").pvalue
                for _, gain in gains.items()
                if gain.std() > 0
            ]
            table[key] |= {"ours": f"{caught[OURS]:.2f}", "best baseline": f"{caught[best]:.2f} {best}"}
            table[key]["p(baseline better)"] = f"{min(tests, default=1):.2f}"
    return pd.DataFrame(table).T.fillna("–")


def own_measures(rows: pd.DataFrame) -> pd.DataFrame:
    table = by(rows[rows["monitor"] == OURS], "task")
    names = {"false_alarm": "false alarms", "warned": "failures warned", "right_sensor": "right sensor"}
    total = summarise(rows[rows["monitor"] == OURS], [], over=CONDITION).rename(index={0: "all"})
    table = pd.concat([table, total])
    return pd.DataFrame(
        {title: shown(table, name) for name, title in names.items()} | {"failures": table["warned_n"]}
    )


def tables(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    rivals = rows[rows["monitor"].isin([OURS, *BASELINES])]
    untuned = rivals["task"].map(lambda name: TASKS[name].held_out) | rivals["fault"].isin(HELD_OUT_FAULTS)
    return {
        "All tasks and faults": headline(rows[rows["monitor"].isin([OURS, *BASELINES, PER_STEP])]),
        "The untuned tasks and faults": headline(rivals[untuned]),
        "By task": against_best(rivals, "task"),
        "By fault": against_best(rivals, "fault"),
        "False alarms, warnings and blame": own_measures(rows),
        "Ablation": headline(rows[~rows["monitor"].isin([*BASELINES, PER_STEP])]),
    }


def plot(rows: pd.DataFrame, path: Path) -> None:
    rows = rows[rows["monitor"].isin([OURS, *BASELINES]) & rows["faulty"]]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    panels = figure.subplots(1, rows["sensors"].nunique(), sharey=True, squeeze=False)[0]
    for panel, (sensors, part) in zip(panels, rows.groupby("sensors"), strict=True):
        for name, own in part.groupby("monitor", sort=False):
            groups = [own[column] for column in ("task", "severity", "fault")]
            shares = [(own["delay"] <= steps).groupby(groups).mean().mean() for steps in range(51)]
            panel.plot(shares, label=name, **({"color": "black", "linewidth": 2.5} if name == OURS else {}))
        panel.axvline(25, color="grey", linestyle=":")
        panel.set(title=f"{sensors} sensors", xlabel="steps since the fault began", ylim=(0, 1))
    panels[0].set_ylabel("share of faults caught")
    panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.savefig(path, dpi=100)


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "fault_benchmark")
    _cells.add_options(options)
    options.add_argument("--expert", action="store_true", help="guard the expert, not the clone")
    options.add_argument("--alone", action="store_true", help="the default monitor only")
    args = options.parse_args(arguments)
    jobs = [(*cell, args.expert, args.alone) for cell in _cells.cells(args)]
    rows = pd.concat(run_jobs(run_cell, jobs, args), ignore_index=True)
    rows.assign(group=rows["fault"].map(FAULT_GROUPS)).to_parquet(args.out / "episodes.parquet")
    plot(rows, args.out / "caught.png")
    publish(tables(rows), args.out)


if __name__ == "__main__":
    main()
