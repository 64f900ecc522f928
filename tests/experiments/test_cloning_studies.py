import os

import numpy as np
import pytest

from experiments import clone_quality, false_alarms, few_demonstrations


def table(text):
    """The first Markdown table in ``text``, as a dict per row."""
    lines = text[text.index("| ") :].split("\n\n")[0].splitlines()
    header, _, *rows = (line.strip("| ").split(" | ") for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_clone_quality(shared, tmp_path, capsys):
    file = shared / "data/demos/imitation/pendulum_rollouts.npz"
    rows, figures = clone_quality.main(["--quick", "--pendulum", str(file), "--out", str(tmp_path)])
    (line,) = table(capsys.readouterr().out)
    assert float(line["Return"]) == pytest.approx(rows["return"][0], abs=0.005) and rows["return"][0] > 0.8
    assert figures["Mean return"] + 2 * figures["Standard error"] > -205
    assert figures["Alarms at gravity 12"] > 0.8 and figures["Alarms at gravity 10"] < 0.3


def test_clone_quality_beside_bc(tmp_path, capsys):
    if not (python := os.environ.get("SAFEIMITATE_IMITATION_PYTHON")):
        pytest.skip("needs a Python that has imitation, named in SAFEIMITATE_IMITATION_PYTHON")
    rows, _ = clone_quality.main(["--quick", "--imitation", python, "--out", str(tmp_path)])
    (line,) = table(capsys.readouterr().out)
    row = rows.iloc[0]
    assert min(row.bc_return, row["return"]) > 0.3  # both beat random actions; BC has had only 256 batches
    assert float(line["BC's return"]) == pytest.approx(row.bc_return, abs=0.005)
    assert line["BC to the same return"].startswith("not in") == np.isnan(row.bc_seconds)


def test_few_demonstrations(tmp_path, capsys):
    rows = few_demonstrations.main(["--quick", "--out", str(tmp_path)])
    (line,) = table(capsys.readouterr().out)
    failures = rows[rows["failed"]]
    in_time = (failures["alarm_step"] <= failures["failure_step"] - 5).fillna(False)
    assert line["Calibrated on"] == "expert" and len(failures) > 20 and in_time.any()
    assert line["Failures alarmed in time"] == f"{in_time.mean():.0%} of {len(failures)}"


def test_false_alarms(tmp_path, capsys):
    rows = false_alarms.main(["--quick", "--out", str(tmp_path)])
    lines = table(capsys.readouterr().out)
    assert [line["Episodes (not ranked)"] for line in lines] == ["19 (0)", "70 (31)", "59 (0)"]
    # The share above the highest of n peaks has a mean, and about a standard deviation, of 1 / (n + 1).
    for episodes, expected in ((19, 1 / 20), (59, 1 / 60)):
        rates = rows.loc[rows["episodes"] == episodes, "rate"]
        assert rates.mean() == pytest.approx(expected, abs=3 * expected / np.sqrt(len(rates)))
