"""The package as a whole: its public names, the direction of its imports, and what deployment needs."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import FunctionType

import numba
import pytest

import safeimitate as si
from safeimitate._compile import kernel
from tests.fixtures import toy

PACKAGE = Path(si.__file__).parent

NAMES = """
    ActionSet BlindCalibrationError Candidate Certificate ClonedPolicy Constant Demonstration Diagnosis
    Directive Episode Evaluation Fallback Finding FitReport FlowPolicy Guarantee HALT HAND_BACK Halt
    HandBack Hold ImageEncoder Incongruence KEEP LogReport MissCalibration Notify OpenSetClassifier Policy
    Project Reading Recorder Recover Round Route Run SIGNALS SafetyAction SafetyMonitor SafetyWrapper
    Sensitivity SensorSensitivity ShowAlarm Signal Simulator Situation Trace UnfitCloneWarning Updates
    VectorSafetyWrapper Verdict Video as_policy assurance baselines bayesian_surprise calibrate_misses
    certify conformal dagger delta_max delta_star detectors evaluate from_logs load_episodes rollout
    save_episodes sb3 write_report
"""
# More arguments may follow these, if they have defaults.
SIGNATURES = """
    Episode(observations, actions=None, rewards=None, *, proposed_actions=None, terminated=None)
    Episode(observations, actions=None, rewards=None, *, truncated=None, infos=None, failed=None)
    load_episodes(path, *, failed=None)
    rollout(env, policy, episodes, *, seed=None, failed=None, deterministic=None)
    SafetyMonitor(observation_space=None, action_space=None, *, seed=None)
    SafetyMonitor.fit(self, demos)
    SafetyMonitor.calibrate(self, episodes, alpha=0.05, *, confidence=None)
    SafetyMonitor.score(self, episode)
    SafetyMonitor.start(self)
    SafetyMonitor.action_set(self, obs, alpha=0.1)
    SafetyMonitor.save(self, path)
    SafetyMonitor.load(path)
    SafetyWrapper(env, monitor, on_alarm=None)
    VectorSafetyWrapper(env, monitor, on_alarm=None)
    Fallback(policy)
    Halt()
    Recover(policy=None)
    delta_max(p, q)
    delta_star(p, q)
    bayesian_surprise(p, q)
    OpenSetClassifier(estimator, detector=None, *, alpha=0.05, random_state=None)
"""
# Each part imports only those in later rows.
LAYERS = [
    ["__main__"],
    ["cli"],
    ["report", "assurance", "sb3"],
    ["wrappers"],
    ["safety", "baselines"],
    ["monitor"],
    ["signals"],
    ["models", "statistic", "flow"],
    ["conformal"],
    ["episodes", "spaces", "detectors", "incongruence", "storage"],
    ["policies", "_archive", "_pinned"],
    ["_compile", "_processes"],
]


def test_the_public_names():
    assert sorted(si.__all__) == sorted(NAMES.split())
    assert all(getattr(si, name) is not None for name in si.__all__)


@pytest.mark.parametrize("line", SIGNATURES.strip().splitlines(), ids=str.strip)
def test_the_public_signatures(line):
    name, arguments = re.fullmatch(r"\s*([\w.]+)\((.*)\)", line).groups()
    expected = inspect.signature(eval(f"lambda {arguments}: None")).parameters
    found = inspect.signature(eval(f"si.{name}")).parameters
    for place, (key, wanted) in enumerate(expected.items()):
        assert found[key].default == wanted.default
        assert wanted.kind == wanted.KEYWORD_ONLY or list(found)[place] == key
    assert all(
        p.default is not p.empty or p.kind == p.VAR_KEYWORD for k, p in found.items() if k not in expected
    )


def imports(path):
    """The full name of all that a file imports, anywhere in it."""
    package = path.relative_to(PACKAGE.parent).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            module = node.module.split(".") if node.module else ()
            yield from ([*base, *module, alias.name] for alias in node.names)


def test_imports_run_one_way():
    # The package's own names reach every part, so only the command line may use them.
    depth = {part: index for index, layer in enumerate(LAYERS) for part in layer}
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, part, *_ in ([*name, ""] for name in imports(path)):
            if top == "safeimitate" and part != own and depth.get(part, depth["cli"] + 0.5) <= depth[own]:
                wrong.append(f"{path.relative_to(PACKAGE)} imports {part or top}")
    assert not wrong


def test_no_part_imports_what_is_private_to_another():
    wrong = {
        f"{path.relative_to(PACKAGE)} imports {'.'.join(name)}"
        for path in PACKAGE.rglob("*.py")
        for name in imports(path)
        if name[0] == "safeimitate"
        and any(inner.startswith("_") for inner in name[2:])
        and name[1] != path.relative_to(PACKAGE).parts[0]
    }
    assert not wrong


def test_the_environments_import_nothing_of_the_monitor():
    paths = list((Path(__file__).parents[1] / "envs").rglob("*.py"))
    assert paths and not [
        p for p in paths if re.search(r"^\s*(from|import) safeimitate\b", p.read_text(), re.M)
    ]


DEPLOYED = """
import sys
import gymnasium as gym
import safeimitate as si

class Still(gym.Env):
    def reset(self, **_):
        return monitor.example_observation, {}
    def step(self, action):
        return monitor.example_observation, 0.0, False, False, {}

monitor, still = si.SafetyMonitor.load(sys.argv[1]), Still()
still.observation_space, still.action_space = monitor.observation_space, monitor.action_space
env = si.SafetyWrapper(still, monitor, si.Fallback(monitor.policy))
env.reset()
assert env.step([float("nan"), 0])[4]["safety"]["intervened"]
heavy = {"torch", "sklearn", "scipy.stats", "pandas", "pyarrow", "joblib", "matplotlib", "stable_baselines3"}
print(si.__file__, *heavy & sys.modules.keys())
"""


def python(code, *arguments, folder, **variables):
    environment = {**os.environ, "PYTHONPATH": str(folder), **variables}
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_deployment_imports_nothing_heavy(tmp_path):
    toy.quick(detector=si.detectors.IsolationForest()).save(tmp_path / "monitor")
    assert python(DEPLOYED, tmp_path / "monitor", folder=PACKAGE.parent) == si.__file__


def test_a_read_only_install_works(tmp_path):
    toy.monitor().save(tmp_path / "monitor")
    installed = shutil.copytree(
        PACKAGE, tmp_path / "safeimitate", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    for start in installed.rglob("__init__.py"):
        (start.parent / "__pycache__").touch()
    before, nowhere = set(tmp_path.rglob("*")), str(installed / "__pycache__")
    variables = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    assert python(DEPLOYED, tmp_path / "monitor", folder=tmp_path, **variables) == str(
        installed / "__init__.py"
    )
    assert set(tmp_path.rglob("*")) == before


def test_the_disk_cache_notices_a_change_in_another_file(tmp_path):
    header = "from safeimitate._compile import kernel\n"
    sources = {
        "sizes": "SIZE = 1",
        "inner": header + "from sizes import SIZE\n@kernel\ndef inner(): return 10 * SIZE",
        "middle": header + "from inner import inner\n@kernel\ndef middle(): return inner()",
        "outer": header + "from middle import middle\n@kernel\ndef outer(): return middle()",
    }
    for name, source in sources.items():
        (tmp_path / f"{name}.py").write_text(source)

    def value_and_cache_hits():
        code = "from outer import outer; print(outer(), sum(outer.stats.cache_hits.values()))"
        path = os.pathsep.join([str(tmp_path), str(PACKAGE.parent)])
        return python(code, folder=tmp_path, PYTHONPATH=path, NUMBA_CACHE_DIR=str(tmp_path / "cache"))

    assert [value_and_cache_hits(), value_and_cache_hits()] == ["10 0", "10 1"]
    (tmp_path / "inner.py").write_text(sources["inner"].replace("10", "200"))
    assert value_and_cache_hits() == "200 0"
    (tmp_path / "sizes.py").write_text("SIZE = 30")
    assert value_and_cache_hits() == "6000 0"


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_entry_is_compiled_again_and_replaced(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def value_and_cache_hits():
        def double(x):
            return 2 * x

        compiled = kernel(FunctionType(double.__code__, {"__file__": __file__, "__name__": __name__}))
        return compiled(4), sum(compiled.stats.cache_hits.values())

    assert value_and_cache_hits() == (8, 0)
    (entry,) = tmp_path.rglob(f"*.{suffix}")
    entry.write_bytes(entry.read_bytes()[:-40])
    assert [value_and_cache_hits(), value_and_cache_hits()] == [(8, 0), (8, 1)]


def test_the_disk_cache_is_found_again_by_every_process():
    code = """
import importlib, pkgutil, safeimitate
from numba.extending import is_jitted
for found in pkgutil.walk_packages(safeimitate.__path__, "safeimitate."):
    if b"_compile import" in open(importlib.util.find_spec(found.name).origin, "rb").read():
        values = vars(importlib.import_module(found.name)).values()
        print(*(value.py_func.__qualname__ for value in values if is_jitted(value)))
"""
    first, second = (python(code, folder=PACKAGE.parent, PYTHONHASHSEED=seed) for seed in "12")
    assert "decide_" in first and first == second


def test_without_the_compiler_it_says_why_it_cannot_run():
    code = """
import safeimitate as si
try:
    si.SafetyMonitor()
except RuntimeError as error:
    print(error)
"""
    assert "NUMBA_DISABLE_JIT" in python(code, folder=PACKAGE.parent, NUMBA_DISABLE_JIT="1")
