"""`safeimitate compile`, and the cache that it fills."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import safeimitate as si
from safeimitate import _pinned, _processes
from safeimitate._compile import NotCompiledError
from safeimitate.cli._rehearsal import sample_monitors
from tests.fixtures import toy

ROOT = Path(si.__file__).parents[1]

# Fails at the first attempt to compile, or to write to the cache.
DEPLOYED = """
import sys, tempfile, warnings
import numpy as np
from numba.core import compiler
import safeimitate as si
from tests.fixtures import toy

def refuse(*_, **__):
    raise PermissionError("read-only")

compiler.CompilerBase.__init__, tempfile.TemporaryFile = None, refuse
warnings.simplefilter("ignore")
monitor = si.SafetyMonitor.load(sys.argv[1])

class Weak(toy.Toy):
    def step(self, action):
        return super().step(np.asarray(action) + 0.8)

for action in si.Recover(), si.Recover(toy.expert), si.Project(0.5), si.Hold():
    for env in toy.Toy(fault=toy.Bias()), toy.Toy(fault=toy.Bias(size=np.nan)), Weak():
        (episode,) = si.rollout(si.SafetyWrapper(env, monitor, action), monitor.policy, 1, seed=0)
        assert monitor.score(episode).explanation
monitor.policy.predict(episode.observations)
print(monitor.update(toy.episodes(3, 9)).sensitivity["obs[0]"].jump)
"""


def test_a_later_process_compiles_nothing_and_needs_no_writable_folder(tmp_path):
    probes = si.rollout(toy.Toy(), toy.expert, 40, seed=5, noise=0.3)
    with toy.hasty(250):
        monitor = si.SafetyMonitor(toy.SEEN, toy.PUSHES, seed=0).fit(toy.episodes(30, 0), probes)
        monitor.calibrate(toy.episodes(60, 1)).save(tmp_path / "monitor")
    assert monitor.simulator().response is not None
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(ROOT)}

    def python(*arguments):
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    answer = json.loads(python("-m", "safeimitate", "compile", tmp_path / "monitor", "--json"))
    assert answer["folder"] == str(tmp_path / "cache")
    assert 0 < float(python("-c", DEPLOYED, tmp_path / "monitor")) < np.inf


@pytest.mark.parametrize(("terminal", "level"), [(True, "WARNING"), (False, "INFO")])
def test_a_long_compile_is_announced(monkeypatch, caplog, terminal, level):
    def missing(*_, **__):
        raise NotCompiledError

    monitor, stages = toy.monitor(), []
    with mock.patch("safeimitate.monitor.scoring._batch.link", lambda own, _: stages.extend(own)):
        monitor.start()
    monkeypatch.setattr(_pinned, "_address", missing)
    monkeypatch.setattr(_pinned, "cache_folder", lambda: None)
    monkeypatch.setattr(sys, "stderr", mock.Mock(isatty=lambda: terminal))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    caplog.clear()
    with caplog.at_level("INFO", "safeimitate"), pytest.raises(NotCompiledError):
        _pinned.link(stages)
    assert [(own.levelname, "compiling" in own.message) for own in caplog.records] == [(level, True)]


def test_the_samples_have_every_signal_and_probes():
    with toy.hasty():
        monitor = next(sample_monitors())
    assert tuple(monitor.signals) == si.SIGNALS and monitor.simulator().response is not None


def test_it_refuses_what_would_leave_work_for_later(run, monkeypatch):
    with toy.hasty():
        si.SafetyMonitor(seed=0).fit(toy.episodes(12, 0)).save("fitted")
    assert "not calibrated" in run("compile fitted", 2).output
    monkeypatch.setenv("NUMBA_CACHE_DIR", "fitted/cache")
    assert "Cannot write machine code" in run("compile", 2).output


def make_or_fail(folder, parent):
    """A worker makes its folder and then fails. The parent waits until that has happened."""
    folder.mkdir()
    if os.getpid() != parent:
        (folder.parent / "worker").touch()
        raise RuntimeError
    for _ in range(1200 * (_processes._cores() > 1)):
        if (folder.parent / "worker").exists():
            break
        time.sleep(0.05)


@pytest.mark.parametrize("cores", [1, 2])
def test_each_job_is_done_once_and_another_process_may_fail(tmp_path, monkeypatch, cores):
    monkeypatch.setattr(_processes, "_cores", lambda: cores)
    folders = [tmp_path / name for name in "abc"]
    _processes.shared_out(make_or_fail, [(folder, os.getpid()) for folder in folders])
    assert all(folder.is_dir() for folder in folders)
    assert (tmp_path / "worker").exists() == (cores > 1)
