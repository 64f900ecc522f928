"""Monitor files: whole, damaged, and inconsistent under a valid checksum."""

import copy
import json
import pickle
import subprocess
import sys
from functools import cache, reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import safeimitate as si
from safeimitate._archive import read_archive, write_archive
from safeimitate.storage import VERSION
from tests.fixtures import toy

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = ("plain", "discrete", "crossed", "uncalibrated")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitors")
    failures = [episode.replace(failed=True) for episode in toy.episodes(6, 3)]
    toy.quick(calibration=toy.episodes(50, 1) + failures, ignore=[2]).save(folder / "plain")
    toy.quick(discrete=True, detector=si.detectors.IsolationForest()).save(folder / "discrete")
    with toy.hasty():
        si.SafetyMonitor(seed=0).cross_fit(toy.episodes(10, 0), 0.2, folds=2).save(folder / "crossed")
        si.SafetyMonitor(seed=0).fit(toy.episodes(12, 0)).save(folder / "uncalibrated")
    (folder / "version 1").write_bytes((FIXTURES / "v1" / "failures.si").read_bytes())
    return folder


@pytest.fixture(scope="module")
def contents(folder):
    return cache(lambda kind: read_archive(folder / kind, "monitor", VERSION))


@pytest.mark.parametrize("kind", KINDS)
def test_a_loaded_monitor_saves_the_same_bytes(folder, kind, tmp_path):
    si.SafetyMonitor.load(folder / kind).save(str(tmp_path / "no suffix"))
    assert [path.name for path in tmp_path.iterdir()] == ["no suffix"]
    assert (tmp_path / "no suffix").read_bytes() == (folder / kind).read_bytes()


def test_a_loaded_monitor_calibrates_and_fits_as_the_original_would(folder):
    loaded, probe = si.SafetyMonitor.load(folder / "plain"), toy.episodes(1, 9)[0]
    expected = toy.quick(calibration=toy.episodes(70, 2), ignore=[2]).score(probe).statistic
    with toy.hasty():
        assert np.array_equal(loaded.calibrate(toy.episodes(70, 2)).score(probe).statistic, expected)
        loaded.fit(toy.episodes(12, 0))
        assert np.array_equal(loaded.calibrate(toy.episodes(70, 2)).score(probe).statistic, expected)


def test_other_files_are_refused_by_name(contents, tmp_path):
    write_archive(tmp_path / "newer", "monitor", VERSION + 1, *contents("plain"))
    si.save_episodes(toy.episodes(1, 0), tmp_path / "episodes")
    (tmp_path / "pickled").write_bytes(pickle.dumps(toy.monitor()))
    (tmp_path / "empty").touch()
    causes = {"newer": "Upgrade", "episodes": "a monitor file", "pickled": "pickle", "empty": "damaged"}
    for name, cause in {**causes, "absent": "No such file"}.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            si.SafetyMonitor.load(tmp_path / name)


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_any_changed_byte_or_truncation_is_refused(folder, place, flip):
    data = bytearray((folder / "plain").read_bytes())
    data[int(place * len(data))] ^= flip
    (folder / "damaged").write_bytes(data if flip else data[: int(place * len(data))])
    with pytest.raises(ValueError, match=r"Cannot read .*damaged"):
        si.SafetyMonitor.load(folder / "damaged")


def loaded(folder, header, arrays):
    """The monitor in a file of these contents, with a valid checksum; None if it is refused by name."""
    write_archive(folder / "crafted", "monitor", 1 if "signal_names" in header else VERSION, header, arrays)
    try:
        return si.SafetyMonitor.load(folder / "crafted")
    except ValueError as error:
        assert "crafted" in str(error)
        return None


def exercise(monitor, kind):
    """Whatever loads must work through every interface."""
    episode = toy.biased(toy.episodes(1, 9, kind == "discrete", steps=12)[0])
    seen = episode.observations[0]
    assert monitor.policy(seen) in monitor.action_space
    assert repr(monitor.fit_report) and repr(monitor.action_set(seen, 0.5))
    assert monitor.nearest_demonstration(seen).step >= 0
    if monitor.is_calibrated:
        trace = monitor.score(episode)
        assert repr(monitor.guarantee) and not np.isnan(trace.statistic).any()
        toy.assert_same(toy.live(monitor, episode), trace)
        assert monitor.score(toy.changed(episode, "observations", (0, 0), np.nan)).alarm.all()


RESHAPINGS = {
    "shorter": lambda x: np.atleast_1d(x)[:-1],
    "longer": lambda x: np.concatenate([np.atleast_1d(x)] * 2),
    "narrower": lambda x: np.atleast_1d(x)[..., :-1],
    "nested": lambda x: x[None],
    "retyped": lambda x: (
        np.zeros(x.shape, np.float16)
        if x.dtype.kind == "U"
        else x.astype(np.float16 if x.dtype.kind in "iub" else np.int64)
    ),
    "text": lambda x: x.astype("U4"),
}
VALUES = [-1, 0, 1, 3, 10**6, 2**62, -(2**62), np.nan, np.inf, -np.inf]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=400)
@given(
    st.sampled_from([*KINDS, "version 1"]),
    st.integers(0, 10**6),
    st.sampled_from([None, *RESHAPINGS, *VALUES]),
    st.integers(0, 10**6),
)
def test_inconsistent_arrays_are_refused_or_harmless(folder, contents, kind, which, change, place):
    header, arrays = contents(kind)[0], dict(contents(kind)[1])
    name = list(arrays)[which % len(arrays)]
    array = arrays.pop(name).copy()
    if change in RESHAPINGS:
        arrays[name] = RESHAPINGS[change](array)
    elif change is not None:
        if array.size:
            array.flat[place % array.size] = np.array(change).astype(array.dtype)
        arrays[name] = array
    if (monitor := loaded(folder, header, arrays)) is not None:
        assert change is not None or kind == "version 1"  # some of whose arrays are no longer needed
        exercise(monitor, kind)


@pytest.mark.parametrize("change", ["shorter", "narrower", "retyped"])
def test_every_array_that_a_kernel_reads_is_checked(folder, contents, change):
    header, arrays = contents("plain")
    free = {"scorer1.built_in.state.weights.landmarks": "narrower"}  # any number of them is consistent
    with np.errstate(all="ignore"):
        for name in arrays:
            changed = RESHAPINGS[change](arrays[name])
            same = (changed.shape, changed.dtype) == (
                arrays[name].shape,
                arrays[name].dtype,
            )  # if it is empty
            if name.startswith("scorer1.") and free.get(name) != change and not same:
                assert loaded(folder, header, {**arrays, name: changed}) is None, name


def places(data, path=()):
    parts = data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ()
    for key, part in parts:
        yield (*path, key)
        yield from places(part, (*path, key))


def edited(header, path, value):
    header = copy.deepcopy(header)
    parent = reduce(getitem, path[:-1], header)
    if value is ...:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return header


@settings(max_examples=400)
@given(
    st.sampled_from([*KINDS, "version 1"]),
    st.integers(0, 10**6),
    st.sampled_from(
        [..., None, True, False, -1, 0, 1, 2, 0.5, 10**9, 10**400, np.nan, "", "own", [], [0], {}]
    ),
)
def test_inconsistent_headers_are_refused_or_harmless(folder, contents, kind, which, value):
    header, arrays = contents(kind)
    paths = list(places(header))
    monitor = loaded(folder, edited(header, paths[which % len(paths)], value), arrays)
    if monitor is not None:
        exercise(monitor, kind)
        episode, whole = toy.episodes(1, 9, kind == "discrete")[0], si.SafetyMonitor.load(folder / kind)
        assert monitor.is_calibrated == whole.is_calibrated and monitor.signals == whole.signals
        assert not whole.is_calibrated or np.array_equal(
            *(m.score(episode).p_value for m in (monitor, whole))
        )


@pytest.mark.parametrize(
    ("kind", "path", "value"),
    [
        ("plain", ("guarantee",), None),
        ("plain", ("guarantee", "alpha"), 0.001),
        ("plain", ("guarantee", "stretch"), 5),
        ("plain", ("guarantee", "ranked"), 59),
        ("plain", ("signals", "action"), ...),
        ("plain", ("guarantee", "kinds"), []),
        ("plain", ("readings", 1, 0, "name"), "other"),
        ("plain", ("readings", 1, 3, "size"), 2),
        ("crossed", ("readings", 2, 5), ...),
        ("plain", ("sensor_names", 0), ...),
        ("plain", ("ignore",), []),
        ("plain", ("action_space", "high"), ["0.5"]),
        ("discrete", ("action_space", "start"), 0),
        ("discrete", ("detector",), None),
        ("crossed", ("guarantee", "folds"), None),
        ("crossed", ("scorers",), 2),
    ],
)
def test_a_header_that_would_misreport_the_monitor_is_refused(folder, contents, kind, path, value):
    header, arrays = contents(kind)
    assert loaded(folder, edited(header, path, value), arrays) is None


def test_a_monitor_of_format_version_1_still_gives_its_verdicts():
    """If this fails, users' files have changed meaning: raise the format's version, and keep this file."""
    monitor = si.SafetyMonitor.load(FIXTURES / "monitor-v1.si")
    expected = json.loads((FIXTURES / "monitor-v1.json").read_text())
    assert (monitor.observation_space, monitor.action_space) == (toy.SEEN, toy.PUSHES)
    assert (monitor.sensor_names, monitor.fit_report.demonstrations) == (["x", "y", "z"], 30)
    assert (monitor.guarantee.level, monitor.guarantee.episodes) == (0.05, 120)
    for case in expected:
        episode = si.Episode(case["observations"], case["actions"])
        trace = monitor.score(episode)
        assert [trace.first_alarm, trace.cause, trace.sensor] == case["alarm"]
        np.testing.assert_allclose(trace.p_value, case["p_value"], atol=1e-5)
        found = {
            "statistic": trace.statistic,
            **trace.evidence,
            "clone": monitor.policy.predict(episode.observations)[0],
        }
        found["allowed"] = monitor.action_set(episode.observations[5]).high
        for name, values in found.items():  # single precision rounds otherwise on another processor
            np.testing.assert_allclose(values, case[name], rtol=1e-3, atol=1e-3, err_msg=name)
        toy.assert_same(toy.live(monitor, episode), trace)
    assert [case["alarm"][1] for case in expected] == [None, "transition", "action"]


CAPPED = """
import resource, sys
import safeimitate as si
si.SafetyMonitor.load(sys.argv[1])
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**27,) * 2)
for path in sys.argv[2:]:
    try:
        si.SafetyMonitor.load(path)
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_vast_declared_sizes_are_refused_under_a_memory_cap(folder, contents, tmp_path):
    header, arrays = contents("plain")
    vast = header["observation_space"] | {"shape": [10**4, 10**4]}
    changes = [
        {"observation_space": vast},
        {"observation_space": {"type": "Tuple", "parts": [vast] * 1000}},
        {"observation_space": {"type": "Discrete", "n": 10**12, "start": 0}},
        {"action_space": vast},
        {"action_space": {"type": "MultiDiscrete", "n": [2**62] * 2, "start": [0, 0]}},
        {"scorers": 10**15},
    ]
    for index, change in enumerate(changes):
        write_archive(tmp_path / str(index), "monitor", VERSION, header | change, arrays)
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(17 * 2**30)
    command = [sys.executable, "-c", CAPPED, folder / "plain", *tmp_path.iterdir()]
    lines = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout.splitlines()
    (tmp_path / "sparse").unlink()
    assert len(lines) == len(changes) + 1
    assert not [line for line in lines if "fit in memory" in line or not line.startswith("Cannot read")]


def test_monitors_and_episodes_do_not_replace_each_other(tmp_path):
    fixture = FIXTURES / "monitor-v1.si"
    monitor, episode = si.SafetyMonitor.load(fixture), si.Episode([[0.0]], [0])
    (tmp_path / "monitor").write_bytes(fixture.read_bytes())
    si.save_episodes(episode, tmp_path / "saved")
    np.savez(tmp_path / "demos.npz", obs=[0.0], actions=[0])
    np.save(tmp_path / "demos.npy", [0.0])
    (tmp_path / "demos.pkl").write_bytes(b"\x80\x04N.")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="holds episodes"):
        si.save_episodes(episode, tmp_path / "demos.npz")
    for name in ("saved", "demos.npz", "demos.npy", "demos.pkl"):
        with pytest.raises(ValueError, match=f"{name} holds episodes"):
            monitor.save(tmp_path / name)
    with pytest.raises(ValueError, match="holds a monitor"):
        si.save_episodes(episode, tmp_path / "monitor")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    monitor.save(tmp_path / "monitor")
    si.save_episodes(episode, tmp_path / "saved")
