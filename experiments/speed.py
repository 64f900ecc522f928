"""How fast is each public entry point, beside its fastest peer in the same run?"""

import json
import subprocess
import sys
import time
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from experiments import detector_speed, file_speed
from experiments._common import parser
from experiments._markdown import publish
from experiments._peer_speed import others, workers
from experiments._step_speed import alarmed, plant_monitor, single, vector


def apart(*arguments: Any) -> dict[str, float]:
    """A measurement of `experiments._scaling`, with the time that its whole process took."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "experiments._scaling", *map(str, arguments)]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result | {"process, s": time.perf_counter() - start}


def main(arguments: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "speed")
    parts = ("step", "scaling", "others", "workers", "detectors", "files")
    options.add_argument("--parts", nargs="+", choices=parts, default=parts)
    args = options.parse_args(arguments)
    args.out.mkdir(parents=True, exist_ok=True)
    quick, budget, saved, tables = args.quick, 1e-3 if args.quick else 0.1, args.out / "plant.monitor", {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        if "step" in args.parts:
            sizes = [(4, 10)] if quick else [(4, 100), (8, 100), (376, 100), (17, 10), (17, 3000), (17, 300)]
            steps = {}
            for size in sizes:
                monitor, quiet = plant_monitor(*size)
                steps[size] = single(monitor, quiet[0], budget)
            tables["One step"] = pd.DataFrame(
                {f"{s} sensors, {n} demonstrations": steps[s, n] for s, n in sorted(steps)}
            ).T
            slots = {
                f"{n} slots": vector(monitor, quiet, n, budget) for n in ((8,) if quick else (1, 8, 64, 256))
            }
            tables["Vector environments"] = pd.DataFrame(slots).T
            tables["While the alarm is on"] = alarmed(monitor, quiet[0], budget)
            monitor.save(saved)
            apart("first_step", saved)  # warms the cache
            runs = {"import, load and first step": apart("first_step", saved)}
            runs["one endless episode"] = apart("endless", saved, 10**4 if quick else 10**7)
            tables |= {name.capitalize(): pd.DataFrame([run]).round(2) for name, run in runs.items()}
        if "scaling" in args.parts and not quick:
            scaling = {
                f"{10**power:,} steps": apart("pipeline", 10**power, args.out) for power in (3, 4, 5, 6)
            }
            tables["Scaling, 17 sensors"] = pd.DataFrame(scaling).T.drop(columns="process, s").round(3)
        if "others" in args.parts:
            tables["Other entry points"] = others(args.out, quick, budget)
        if "workers" in args.parts and not quick:
            tables["Workers"] = workers()
        if "detectors" in args.parts:
            tables["Detectors: the peer's time over ours"] = detector_speed.speedups(
                pd.DataFrame(detector_speed.measure(quick))
            )
        if "files" in args.parts:
            tables["Files: the peer's time over ours"] = file_speed.speedups(
                pd.DataFrame(file_speed.measure(quick))
            )
    publish(tables, args.out)


if __name__ == "__main__":
    main()
