import os
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

import safeimitate as si
from safeimitate_envs import TASKS, failed

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")

MUST_NOT_SKIP = re.compile(r"no public data|could not import .(experiments|safeimitate|tests)")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI, a skip for want of the shared folder or of the project's own modules is a failure."""
    report = yield
    if os.environ.get("CI") and report.skipped and MUST_NOT_SKIP.search(str(report.longrepr)):
        report.outcome, report.longrepr = "failed", report.longrepr[2].replace("Skipped", "Needed in CI")
    return report


pytest_make_collect_report = pytest_runtest_makereport


@pytest.fixture(scope="session")
def shared():
    """The folder of public data files, named by SAFEIMITATE_SHARED."""
    folder = Path(os.environ.get("SAFEIMITATE_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"no public data at {folder}; set SAFEIMITATE_SHARED")
    return folder


def _prepared(name):
    task = TASKS[name]
    env = task.make()
    demos = si.rollout(env, task.expert, 50, seed=0, failed=failed)
    monitor = si.SafetyMonitor(env.observation_space, env.action_space, seed=0).fit(demos)
    rollouts = si.rollout(env, monitor.policy, 200, seed=1, failed=failed)
    return SimpleNamespace(task=task, demos=demos, rollouts=rollouts, monitor=monitor.calibrate(rollouts))


@pytest.fixture(scope="session")
def pendulum():
    """Continuous actions: the task, its demonstrations, the clone's rollouts and a calibrated monitor."""
    return _prepared("Pendulum")


@pytest.fixture(scope="session")
def cartpole():
    """The same for discrete actions."""
    return _prepared("CartPole")
