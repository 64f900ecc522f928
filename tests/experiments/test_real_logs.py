import numpy as np
import pandas as pd
import pytest

import safeimitate as si
from experiments import real_logs


@pytest.mark.parametrize("fault", real_logs.FAULTS)
def test_a_fault_begins_at_its_onset_and_spares_the_original(fault):
    ramp = np.arange(40.0)[:, None] + np.random.default_rng(0).normal(0, 0.01, (40, 2))
    episode = si.Episode(ramp.copy(), ramp.copy())
    faulty = real_logs.inject(episode, fault, 1, 10, 1.0, 0)
    changed = faulty.observations != ramp
    assert not changed[:10].any() and changed[10:, 1].all() and changed[:, 0].any() == (fault == "stall")
    assert (faulty.actions != ramp).any() == (fault == "stall")
    assert (episode.observations == ramp).all() and (episode.actions == ramp).all()


def test_quick_run_prints_a_table_of_its_rows(shared, tmp_path, capsys):
    pytest.importorskip("minari")
    real_logs.main(["--quick", "--data", str(shared / "data/demos"), "--out", str(tmp_path)])
    rows, table = pd.read_csv(tmp_path / "episodes.csv"), (tmp_path / "table.md").read_text(encoding="utf-8")
    header, _, cells = (line.strip("| ").split(" | ") for line in table.splitlines())
    shown = dict(zip(header, cells, strict=True))
    assert table in capsys.readouterr().out and rows.episode.nunique() == 5
    assert shown["False alarms"].endswith(f"({rows.alarm.sum()}/5)")
    caught = [float(shown[fault.capitalize()]) for fault in real_logs.FAULTS]
    assert caught == [rows[fault].mean() for fault in real_logs.FAULTS] and max(caught) >= 0.8
