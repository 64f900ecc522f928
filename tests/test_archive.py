import io
import json
import os
import pickle
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from safeimitate._archive import atomic_write, find_attachments, read_archive, read_arrays, write_archive
from safeimitate._archive._container import _checksum
from safeimitate._archive._reading import MAX_BYTES

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.v1"
    write_archive(path, "monitor", 2, {"alpha": 0.05}, {"w": np.arange(6.0)})
    return path


def run(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_round_trip_gives_arrays_fit_for_kernels(tmp_path):
    arrays = {
        "nets/0": np.arange(6).reshape(2, 3).T.astype(">f8"),
        "strided": np.arange(10)[::2],
        "scalar": np.array(True),
        "empty": np.zeros((0, 3), np.float32),
        "text": np.array(["é", "=1+1"]),
    }
    write_archive(tmp_path / "x", "monitor", 1, {"n": np.int64(3), "top": float("inf")}, arrays)
    header, loaded = read_archive(tmp_path / "x", "monitor", 1)
    assert header == {"n": 3, "top": float("inf")}
    assert list(loaded) == list(arrays)
    for name, array in loaded.items():
        assert array.shape == arrays[name].shape and np.array_equal(array, arrays[name])
        assert array.dtype.isnative and array.flags.c_contiguous and array.flags.writeable
    assert os.listdir(tmp_path) == ["x"]


def test_permissions_are_ordinary_and_kept(saved, tmp_path):
    (tmp_path / "ordinary").write_text("")
    assert saved.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    saved.chmod(0o600)
    (tmp_path / "link").symlink_to(saved)
    write_archive(tmp_path / "link", "monitor", 2, {"new": True}, {})
    assert saved.stat().st_mode & 0o777 == 0o600
    assert read_archive(saved, "monitor", 2)[0] == {"new": True}


def test_refusals_name_the_file_and_cause(saved, tmp_path):
    (tmp_path / "p").write_bytes(pickle.dumps({}))
    for path, kind, version, message in [
        (saved, "episodes", 2, "model.v1.*monitor file"),
        (saved, "monitor", 1, "model.v1.*newer.*Upgrade"),
        (tmp_path / "p", "monitor", 2, "is a pickle"),
        (tmp_path / "absent", "monitor", 2, "absent: No such file"),
        (tmp_path, "monitor", 2, "is a folder"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_archive(path, kind, version)
    assert read_archive(saved, "monitor", 3)[0] == {"alpha": 0.05}


def test_every_changed_byte_and_every_truncation_is_refused(saved):
    good = saved.read_bytes()
    for i in range(len(good)):
        for damaged in (
            good[:i],
            good[:i] + bytes([good[i] ^ (1 << i % 8)]) + good[i + 1 :],
            good + good[i:],
        ):
            saved.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"model\.v1"):
                read_archive(saved, "monitor", 2)


def test_a_refused_or_interrupted_write_changes_nothing(saved):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match="only numbers"):
        write_archive(saved, "monitor", 2, {}, {"w": np.array([{}])})
    with pytest.raises(ValueError, match="only numbers"):
        write_archive(saved, "monitor", 2, {"f": print}, {})
    with pytest.raises(KeyboardInterrupt), atomic_write(saved) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with pytest.raises(ValueError, match="no folder"):
        write_archive(saved.parent / "absent" / "x", "monitor", 2, {}, {})
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == [saved.name]


@linux
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_mid_write_leaves_the_old_file(saved, killed):
    before = saved.read_bytes()
    # Past the size limit a write fails, as on a full disk, or by default the kernel kills the writer.
    result = run(
        f"""
import resource, signal, sys, numpy as np
from safeimitate._archive import write_archive
signal.signal(signal.SIGXFSZ, signal.{"SIG_DFL" if killed else "SIG_IGN"})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
write_archive(sys.argv[1], "monitor", 2, {{}}, {{"w": np.ones(100_000)}})
""",
        saved,
    )
    assert saved.read_bytes() == before
    if killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "OSError" in result.stderr
        assert os.listdir(saved.parent) == [saved.name]


@linux
def test_limits_hold_under_a_memory_cap(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(MAX_BYTES + 1)
    for name, count in [("declared", 2**40), ("lying", 2**28)]:
        npy = io.BytesIO()
        np.lib.format.write_array_header_1_0(npy, {"descr": "<f8", "fortran_order": False, "shape": (count,)})
        with open(tmp_path / name, "w+b") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.comment = bytes(8)
                archive.writestr(
                    "header.json", json.dumps(dict(kind="k", version=1, arrays=["w"], header={}))
                )
                archive.writestr("w.npy", npy.getvalue())
            file.write(_checksum(file))
    result = run(
        """
import resource, sys
from safeimitate._archive import read_archive
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**26,) * 2)
for path in sys.argv[1:]:
    try:
        read_archive(path, "k", 1)
    except ValueError as error:
        print(error)
""",
        *(tmp_path / name for name in ("huge", "declared", "lying")),
    )
    huge, declared, lying = result.stdout.splitlines()
    assert "past the limit" in huge and "past the limit" in declared and "do not match its shape" in lying


def test_numpy_and_zipfile_agree_with_what_is_written(tmp_path):
    path, attachments = tmp_path / "x", {"film": [b"ab", b"cde"], "none": [], "last": [b"f"]}
    arrays = {"é/wide": np.arange(2.0**16 + 1), "scalar": np.array(3), "turned": np.arange(6).reshape(2, 3).T}
    write_archive(path, "monitor", 1, {}, arrays, attachments)
    with zipfile.ZipFile(path) as archive, np.load(path) as loaded:
        assert archive.testzip() is None and archive.read("film") == b"abcde"
        for found in loaded, read_archive(path, "monitor", 1)[1]:
            assert all(np.array_equal(found[name], array) for name, array in arrays.items())
    spans = find_attachments(path).values()
    assert [path.read_bytes()[start : start + size] for start, size in spans] == [b"abcde", b"", b"f"]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("version", [(1, 0), (2, 0)])
def test_what_numpy_writes_is_read_and_checked(tmp_path, compression, version):
    array = np.asfortranarray(np.random.default_rng(0).random((200, 300)).astype(">f8"))
    with zipfile.ZipFile(tmp_path / "x", "w", compression) as archive, archive.open("a.npy", "w") as member:
        np.lib.format.write_array(member, array, version)
    with zipfile.ZipFile(tmp_path / "x") as archive:
        (loaded,) = read_arrays(archive, ["a"]).values()
        assert np.array_equal(loaded, array) and loaded.dtype.isnative and loaded.flags.c_contiguous
        archive.getinfo("a.npy").CRC ^= 1
        with pytest.raises(zipfile.BadZipFile):
            read_arrays(archive, ["a"])


def test_a_read_only_file_is_kept(tmp_path):
    (tmp_path / "x").write_bytes(b"old")
    (tmp_path / "x").chmod(0o444)
    with pytest.raises(ValueError, match="read-only"):
        write_archive(tmp_path / "x", "monitor", 1, {}, {})
    assert (tmp_path / "x").read_bytes() == b"old"
