"""Measurements that need a process of their own. The arguments name one; it prints JSON."""

import json
import sys
import time
import warnings
from pathlib import Path

import safeimitate as si


def megabytes() -> float:
    """This process's peak memory, on Linux. The `resource` module would count its parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def pipeline(steps: str, folder: str) -> dict[str, float]:
    """Seconds to load, fit, calibrate and score this many steps of 17 sensors, and the peak memory so far."""
    from experiments._plant import LENGTH, record

    warm = si.SafetyMonitor(seed=0).fit(record(17, 3, 0)).calibrate(record(17, 19, 1))
    warm.score(record(17, 1, 2)[0])
    count, path = int(steps) // LENGTH, Path(folder) / "demos.episodes"
    si.save_episodes(record(17, count, 3), path)
    result, monitor = {}, si.SafetyMonitor(seed=0)
    clock = time.perf_counter()

    def lap(name: str) -> None:
        nonlocal clock
        result[f"{name}, s"], clock = time.perf_counter() - clock, time.perf_counter()

    demos = si.load_episodes(path)
    lap("load")
    monitor.fit(demos)
    lap("fit")
    result["peak after fit, MB"] = megabytes()
    fresh = record(17, count, 4)
    clock = time.perf_counter()
    monitor.calibrate(fresh, alpha=0.1)
    lap("calibrate")
    for episode in fresh:
        monitor.score(episode)
    lap("score")
    return result | {"peak, MB": megabytes()}


def endless(path: str, steps: str) -> dict[str, float]:
    """Time and memory over the first and the last tenth of one very long guarded episode."""
    from experiments._plant import Tape, record

    monitor = si.SafetyMonitor.load(path)
    episode = record(len(monitor.sensor_names), 1, 5)[0]
    env, tenths = si.SafetyWrapper(Tape(episode), monitor), []
    env.reset()
    for _ in range(10):
        start = time.process_time()
        for _ in range(int(steps) // 10 // len(episode)):
            for action in episode.actions:
                env.step(action)
        tenths.append((time.process_time() - start, megabytes()))
    return {
        "last tenth's time over the first's": tenths[-1][0] / tenths[0][0],
        "growth, MB": tenths[-1][1] - tenths[0][1],
    }


def first_step(path: str) -> dict[str, float]:
    monitor = si.SafetyMonitor.load(path)
    observation = monitor.example_observation
    monitor.start().step(observation, monitor.policy(observation))
    return {"imports torch or scikit-learn": any(name in sys.modules for name in ("torch", "sklearn"))}


if __name__ == "__main__":
    warnings.simplefilter("ignore", si.UnfitCloneWarning)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
