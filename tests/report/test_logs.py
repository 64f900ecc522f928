import dataclasses
import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

import safeimitate as si
from safeimitate.report._split import split
from tests.fixtures import toy

SOUND = si.Episode([[0.0]], [[0.0]])
FAILED, GUARDED = SOUND.replace(failed=True), SOUND.replace(proposed_actions=[[1.0]])


pytestmark = pytest.mark.filterwarnings("ignore::safeimitate.UnfitCloneWarning")


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    """What the examples of docs/logs.md leave behind."""
    page = (Path(__file__).parents[2] / "docs/logs.md").read_text(encoding="utf-8")
    names = {"folder": tmp_path_factory.mktemp("logs")}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(names["folder"])
        for block in re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            exec(block, names)
    return SimpleNamespace(**names)


def test_one_call_splits_fits_calibrates_and_reports(manual):
    result = manual.result
    alarms, count = result.false_alarms
    assert count == sum(not episode.failed for episode in result.episodes) // 5
    assert result.monitor.fit_report.demonstrations == len(result.fitted)
    assert f"{alarms} of the {count} held out alarmed" in str(result) and not result.excess
    assert str(result).splitlines()[0] in (manual.folder / "report.html").read_text(encoding="utf-8")


def test_the_chunking_loop_keeps_the_guarantee_and_catches_a_fault(manual):
    verdicts = [manual.guarded(manual.robot, seed) for seed in range(200, 260)]
    recorded = [manual.record(seed) for seed in range(200, 260)]
    assert [verdict.alarm for verdict in verdicts] == [manual.monitor.score(e).alarm[-1] for e in recorded]
    guarantee = manual.monitor.guarantee
    ranks, above = guarantee.ranked + 1, round(guarantee.level * (guarantee.ranked + 1))
    alarms = sum(verdict.alarm and not e.failed for verdict, e in zip(verdicts, recorded, strict=True))
    assert alarms <= betabinom.ppf(0.999, 60, above, ranks - above)
    assert manual.verdict.alarm and manual.verdict.sensor is not None


def test_too_many_held_out_alarms_are_pointed_out(manual):
    def with_alarms(count):
        sound = [found for found in manual.result.findings if not found.failed]
        findings = [found._replace(alarm=index < count) for index, found in enumerate(sound)]
        return dataclasses.replace(manual.result, findings=findings)

    assert not with_alarms(3).excess
    assert "more than the guarantee explains" in with_alarms(8).excess


def test_cross_fitting_a_folder_with_static_and_ignored_sensors(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "logs"
    folder.mkdir()
    for index in range(12):
        x = rng.uniform(1, 2) * 0.8 ** np.arange(12) + rng.normal(0, 0.01, 12)
        x[6:] += 50 * (index == 11)
        rows = np.column_stack([x, np.full(12, rng.normal()), 100 * index + np.arange(12), -x])
        np.savetxt(folder / f"run{index}.csv", rows, delimiter=",", header="x,<i>idle,clock,u", comments="")
    options = {"cross_fit": True, "folds": 2, "order": "recorded", "ignore": ["clock"], "action_columns": "u"}
    result = si.from_logs(folder, 0.2, report=tmp_path / "page.html", **options)
    report, page = result.monitor.fit_report, (tmp_path / "page.html").read_text(encoding="utf-8")
    assert result.fitted == result.calibrated == list(range(10))
    assert [found.source for found in result.findings] == ["run10.csv", "run11.csv"] and result.findings[
        1
    ].alarm
    assert (list(report.static_sensors), list(report.ignored_sensors)) == (["<i>idle"], ["clock"])
    assert result.monitor.guarantee.bound > 0.4 and "weaker bound" in str(result)
    assert "&lt;i&gt;idle" in page and "<i>" not in page and re.search(r"episode (\d) \(run\1\.csv\)", page)


@pytest.mark.parametrize(
    ("count", "alpha", "confidence", "folds", "sizes"),
    [
        (100, 0.05, None, None, [40, 40, 20]),
        (100, 0.05, 0.95, None, [21, 59, 20]),
        (32, 0.05, None, None, [10, 19, 3]),
        (22, 0.05, None, None, [3, 19, 0]),
        (22, 0.05, None, 5, [20, 20, 2]),
    ],
)
def test_sizes_and_recording_order(count, alpha, confidence, folds, sizes):
    parts = split([SOUND] * count, alpha, confidence, folds, None, None)
    assert list(map(len, parts)) == sizes
    assert [*([] if folds else parts.fitted), *parts.calibrated, *parts.held_out] == list(range(count))


@given(st.integers(22, 80), st.integers(0, 20), st.integers(0, 5), st.integers(0, 99))
def test_no_sound_episode_serves_twice(sound, failed, guarded, seed):
    episodes = [FAILED] * failed + [GUARDED] * guarded + [SOUND] * sound
    parts = split(episodes, 0.05, None, None, None, np.random.default_rng(seed))
    used = [index for part in parts for index in part if episodes[index] is SOUND]
    assert sorted(used) == list(range(failed + guarded, len(episodes)))
    assert set(range(failed + guarded)) <= set(parts.held_out) - set(parts.fitted)
    counted = [episodes[index] for index in parts.calibrated]
    assert GUARDED not in counted and counted.count(SOUND) >= 19
    assert 0 <= counted.count(FAILED) - failed * counted.count(SOUND) / sound < 1


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [
        (20, {}, r"at least 19 .* got 17\. Record more, cross-fit .* alpha >= 0\.056"),
        (12, {"cross_fit": True}, "at least 19"),
        (0, {}, "got 0"),
        (30, {"held_out": 30}, "30 to hold out"),
        (30, {"held_out": -1}, "held_out"),
        (30, {"order": "time"}, "order"),
        (30, {"alpha": 5}, "alpha"),
        (30, {"cross_fit": True, "confidence": 0.9}, "confidence"),
        (30, {"action_columns": "u"}, "with a path"),
        (30, {"report": "nowhere/page.html"}, "no folder"),
    ],
)
def test_bad_input_is_refused_before_fitting(count, options, message):
    with pytest.raises(ValueError, match=message):
        si.from_logs([SOUND] * count, **options)


def test_a_nan_is_named_by_its_place_in_the_logs():
    logs = [SOUND] * 40
    index = split(logs, 0.05, None, None, None, np.random.default_rng(0)).fitted[-1]
    logs[index] = si.Episode([[np.nan]], [[0.0]])
    with pytest.raises(ValueError, match=f"In episode {index}: observations has NaN"):
        si.from_logs(logs)


def test_a_blind_calibration_names_the_episode_by_its_place_in_the_logs():
    logs = toy.episodes(30, 0)
    index = split(logs, 0.05, None, None, None, np.random.default_rng(0)).calibrated[-1]
    logs[index].observations[10:, 1] += 1e6
    with toy.hasty(), pytest.raises(si.BlindCalibrationError, match=rf"In episode {index}, .*obs\[1\]"):
        si.from_logs(logs, seed=0)


def test_logs_that_drift_are_checked_on_their_latest_episodes_and_others_at_random():
    steady = toy.episodes(50, 0)
    drifting = [own.replace(observations=own.observations * (1 + at / 40)) for at, own in enumerate(steady)]
    with toy.hasty(), warnings.catch_warnings(action="ignore"):
        assert si.from_logs(steady).order == si.from_logs(drifting, order="random").order == "random"
        result = si.from_logs(drifting)
    assert [found.episode for found in result.findings] == list(range(40, 50)) and result.order == "latest"
    assert max(result.fitted) > min(result.calibrated) and "since the logs drift" in str(result)


def test_the_latest_of_each_task_are_held_out():
    logs = [SOUND.replace(task="a")] * 30 + [SOUND.replace(task="b")] * 20
    parts = split(logs, 0.05, None, None, None, np.random.default_rng(0), latest=True)
    assert parts.held_out == [*range(24, 30), *range(46, 50)]


def test_one_long_recording_with_no_actions_gets_a_stretch_and_a_check(tmp_path):
    recording = toy.episodes(1, 0, steps=8000)[0].replace(actions=None, sensor_names=["x", "y", "z"])
    with toy.hasty(60):
        result = si.from_logs([recording], report=tmp_path / "page.html")
        assert si.from_logs([recording], stretch=100, held_out=5).false_alarms[1] == 5
    alarms, count = result.false_alarms
    assert (
        result.monitor.guarantee.stretch == 50 and count == 32 and alarms <= betabinom.ppf(0.999, 32, 2, 38)
    )
    assert "per stretch of 50 steps" in str(result) and "The clone" not in str(result)
    assert "sensor y" in result.monitor.score(toy.biased(result.episodes[-1])).explanation
    with pytest.raises(ValueError, match="too few to fit and calibrate on stretches of 5000"):
        si.from_logs([recording], stretch=5000)


@pytest.mark.filterwarnings("error::safeimitate.UnfitCloneWarning")
def test_logs_draw_no_warning_about_the_clone():
    logs = [own.replace(failed=at % 2 == 0) for at, own in enumerate(toy.episodes(60, 0))]
    result = si.from_logs(logs, signals=["state"])
    assert result.monitor.guarantee.unlike_demonstrations
