"""Recording live episodes to a folder."""

import copy
import errno
import os
import subprocess
import sys

import numpy as np
import pytest

from safeimitate.episodes import Journal, Recorder, load_episodes
from safeimitate.episodes.recording import _journal
from tests.fixtures.memory import traced

pytestmark = pytest.mark.filterwarnings("error")


def write(journal, steps, first=0):
    for t in range(first, first + steps):
        journal.step(np.array([t, -t], np.float32), t % 2, info={"is_success": False, "failure": ""})


def test_every_part_of_a_step_comes_back(tmp_path):
    journal = Journal(tmp_path / "new" / "runs")
    journal.begin(task=np.int64(3), seed=9)
    for t in range(3):
        observation = {"arm": (np.full(2, t, np.uint8), "text", t / 2), 4: [t], "mission": "go"}
        extras = {"chunk": np.full((2, 1), t, np.float32)} if t != 1 else {}
        journal.step(observation, [t] if t else 0.5, extras, reward=t, info={"outcome": "ok" * (t == 2)})
    journal.executed(7.0)
    journal.end(observation, terminated=True, truncated=False)
    (episode,) = load_episodes(journal.folder)
    expected = {"arm": ([[0, 0], [1, 1], [2, 2], [2, 2]], (), [0, 0.5, 1, 1]), 4: [[0], [1], [2], [2]]}
    np.testing.assert_equal(episode.observations, expected)
    assert (episode.actions.tolist(), episode.proposed_actions.tolist()) == ([0.5, 1, 7], [0.5, 1, 2])
    np.testing.assert_array_equal(episode.extras["chunk"][:, 0, 0], [0, np.nan, 2])
    assert episode.rewards.tolist() == [0, 1, 2] and episode.observations["arm"][0].dtype == np.uint8
    assert (episode.task, episode.seed, episode.terminated, episode.failed) == ("3", 9, True, False)


def test_a_recorder_keeps_a_loop_s_episodes_with_no_monitor(tmp_path):
    recorder = Recorder(tmp_path, task="pour")
    for failed in False, True:
        for t in range(3):
            recorder.step([t, -t], [0.5], {"embedding": [1.0, t]})
        recorder.executed([0.0])
        recorder.finish(failed=failed)
    with pytest.raises(ValueError, match=r"shapes changed from \[\(2,\)\] to \[\(3,\)\]"):
        recorder.step([0, 0, 0], [1.0])
    recorder.reset("wipe")
    with pytest.raises(ValueError, match="task must be one label"):
        recorder.reset(0.5)
    recorder.finish()
    recorder.step([0, 0], [1.0], {"embedding": [0.0, 0.0]})
    episodes = load_episodes(tmp_path)
    assert [(own.task, own.failed) for own in episodes] == [("pour", False), ("pour", True), ("wipe", None)]
    assert episodes[1].actions[:, 0].tolist() == [0.5, 0.5, 0] and episodes[1].extras["embedding"][2, 1] == 2


def test_sensors_are_recorded_by_their_keys_in_whatever_order_those_come(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.step({"speed": [1.0], "angle": [10.0]})
    recorder.step({"angle": [20.0], "speed": [2.0]})
    with pytest.raises(ValueError, match=r"parts changed.*torque"):
        recorder.step({"angle": [30.0], "torque": [3.0]})
    (episode,) = load_episodes(tmp_path)
    assert list(episode.observations) == ["speed", "angle"]
    np.testing.assert_equal(episode.observations, {"speed": [[1], [2]], "angle": [[10], [20]]})


def test_a_file_cut_at_any_byte_gives_the_steps_before_the_cut(tmp_path):
    journal = Journal(tmp_path)
    write(journal, 1)
    journal.begin()
    write(journal, 3)
    journal.end(np.zeros(2, np.float32))
    path = max(tmp_path.iterdir())
    whole, lengths = path.read_bytes(), []
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut] + bytes(40 * (cut % 2)))  # a power cut may leave zeros
        first, *rest = load_episodes(tmp_path)
        lengths.append(sum(map(len, rest)))
        for episode in rest:
            assert episode.observations[: len(episode), 0].tolist() == list(range(len(episode)))
            assert episode.failed is None or len(episode) == 3  # unfinished, it is no failure
    assert lengths == sorted(lengths) and set(lengths) == {0, 1, 2, 3} and first.failed and rest[0].failed


def test_damage_in_the_middle_is_reported(tmp_path):
    write(Journal(tmp_path), 50)
    (path,) = tmp_path.iterdir()
    data = bytearray(path.read_bytes())
    data[data.index(np.float32([30, -30]).tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.warns(UserWarning, match="is damaged at byte"):
        assert len(load_episodes(tmp_path)[0]) == 30


def test_a_killed_process_loses_no_step(tmp_path):
    code = (
        "import os, sys; from safeimitate.episodes import Journal; journal = Journal(sys.argv[1])\n"
        "for t in range(25): journal.step([t, 0.0], 0)\n"
        "os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, tmp_path], check=False).returncode == 9
    assert load_episodes(tmp_path)[0].observations[:, 0].tolist() == list(range(25))


def test_writers_share_a_folder_in_order_though_the_clock_goes_back(tmp_path, monkeypatch):
    first, second = Journal(tmp_path), Journal(tmp_path)
    for journal, start in ((first, 0), (second, 10), (first, 1), (copy.deepcopy(first), 20)):
        write(journal, 1, start)
    monkeypatch.setattr(_journal.time, "time_ns", lambda: 5)
    monkeypatch.setattr(_journal, "_CLOCK", _journal._Clock())
    write(Journal(tmp_path), 1, 30)
    assert [e.observations[:, 0].tolist() for e in load_episodes(tmp_path)] == [[0, 1], [10], [20], [30]]


def test_an_endless_run_keeps_nothing_in_memory_and_goes_on_in_new_files(tmp_path, monkeypatch):
    monkeypatch.setattr(_journal, "LARGEST_FILE", 20_000)
    journal = Journal(tmp_path / "runs")
    journal.begin("patrol")
    write(journal, 10)
    os.rename(next(journal.folder.iterdir()), tmp_path / "archived.steps")
    with traced() as held:
        write(journal, 1000, 10)
        grown = held()
    episodes = load_episodes(tmp_path / "archived.steps") + load_episodes(journal.folder)
    assert grown < 8000 and len(episodes) > 3 and {episode.task for episode in episodes} == {"patrol"}
    assert np.concatenate([episode.observations[:, 0] for episode in episodes]).tolist() == list(range(1010))


def test_a_full_disk_warns_once_and_does_not_stop_the_run(tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    journal = Journal(tmp_path)
    write(journal, 2)
    with monkeypatch.context() as patch, pytest.warns(RuntimeWarning, match="No space left") as warned:
        patch.setattr(_journal.os, "open", full)
        write(journal, 3)
    write(journal, 1)
    journal.begin()
    write(journal, 4)
    assert len(warned) == 1 and list(map(len, load_episodes(tmp_path))) == [2, 4]


def test_a_folder_that_cannot_be_used_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    for folder, message in ((tmp_path / "file", "Cannot record to"), (True, "must name a folder")):
        with pytest.raises(ValueError, match=message):
            Journal(folder)
