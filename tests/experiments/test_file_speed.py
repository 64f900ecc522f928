import importlib
import sys

import pytest

file_speed = importlib.import_module("experiments.file_speed")


def test_every_format_is_timed_beside_a_peer_that_reads_the_same():
    rows = file_speed.measure(quick=True)
    assert {row["format"] for row in rows} == {*file_speed.FORMATS, "save_episodes"}
    assert all(row["speedup"] == row["peer_us"] / row["ours_us"] > 0 for row in rows)


def test_a_peer_that_reads_something_else_is_noticed():
    episodes = file_speed.sample(file_speed.Shape(2, 5, 4))
    with pytest.raises(AssertionError):
        file_speed.check_same(episodes, [(e.observations, e.actions, e.rewards) for e in episodes[::-1]])


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_the_tables(tmp_path):
    file_speed.main(["--quick", "--parts", "growth", "commands", "--out", str(tmp_path)])
    tables = (tmp_path / "tables.md").read_text(encoding="utf-8")
    assert "| npz |" in tables and "| 10 × 100 × 4 |" in tables and "nan" not in tables
    assert "<b>10 of 10</b> episodes alarmed" in (tmp_path / "page.html").read_text(encoding="utf-8")
