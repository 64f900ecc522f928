import pandas as pd

import safeimitate as si
from experiments import fault_benchmark, safety_actions, speed, state_detectors
from experiments._ablation import PER_STEP, other_monitors
from experiments._cells import prepare
from experiments.baselines import BASELINES


def test_fault_benchmark_scores_every_monitor_on_the_same_episodes(tmp_path):
    fault_benchmark.main(["--quick", "--out", str(tmp_path)])
    rows = pd.read_parquet(tmp_path / "episodes.parquet")
    assert rows.groupby("monitor").size().nunique() == 1
    means = rows.groupby("monitor")[["caught", "false_alarm"]].mean()
    assert means.caught["safeimitate"] > means.caught[list(BASELINES)].max()
    assert means.false_alarm[PER_STEP] > 0.5
    assert f"{means.caught['safeimitate']:.3f}" in (tmp_path / "tables.md").read_text(encoding="utf-8")


def test_ablations_give_the_alarms_of_real_monitors():
    cell = prepare("MountainCar", "noisy", quick=True)
    views = other_monitors(cell, quick=True)
    faulty = si.rollout(cell.task.faults("mild")["gravity"](cell.env), cell.policy, 10, seed=9)
    for name in si.SIGNALS:
        real = cell.monitor.only(*(other for other in si.SIGNALS if other != name))
        for episode in faulty:
            assert (views[f"without {name}"].score(episode).alarm == real.score(episode).alarm).all()
    assert any(cell.monitor.score(episode).alarm.any() for episode in faulty)


def test_safety_actions_prevent_the_failures_of_doing_nothing(tmp_path):
    safety_actions.main(["--quick", "--out", str(tmp_path)])
    failures = pd.read_parquet(tmp_path / "episodes.parquet").groupby("action").failed.sum()
    assert failures[safety_actions.NOTHING] >= 6
    for name in (safety_actions.ORACLE, safety_actions.SOUND, safety_actions.RECOVER):
        assert failures[name] <= failures[safety_actions.NOTHING] / 2


def test_speed_benchmark_times_each_interface(tmp_path):
    speed.main(["--quick", "--parts", "step", "others", "--out", str(tmp_path)])
    text = (tmp_path / "tables.md").read_text(encoding="utf-8")
    for name in (
        "wrapper / predict",
        "SB3, a slot",
        "slowest step",
        "growth, MB",
        "action_set",
        "predict_set",
    ):
        assert name in text
    assert "nan" not in text


def test_state_detectors_are_compared_on_their_own(tmp_path):
    state_detectors.main(["--quick", "--out", str(tmp_path)])
    lines = (tmp_path / "tables.md").read_text(encoding="utf-8").splitlines()
    aurocs = {cells[1].strip(): float(cells[4]) for cells in (line.split("|") for line in lines[4:6])}
    assert aurocs.keys() == {"landmarks", "IsolationForest"} and min(aurocs.values()) > 0.6
