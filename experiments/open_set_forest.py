"""Does conformal prediction notice unknown classes? A random forest, plain and in series with a gate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sklearn.ensemble import RandomForestClassifier

from . import _uci
from ._common import parser, run_jobs
from ._held_out import hold_out, plain_and_series, report_curves


def one_run(name: str, path: Path, size: int, seed: int) -> list[dict[str, Any]]:
    split = hold_out(*_uci.load(path), seed, size)
    return plain_and_series(name, RandomForestClassifier(random_state=seed), split, size)


def main(argv: Sequence[str] | None = None) -> None:
    options = parser(__doc__, "open_set_forest")
    _uci.add_options(options)
    options.add_argument("--splits", type=int, default=5, help="choices of the classes held out")
    args = options.parse_args(argv)
    files = _uci.locate(args, ["optdigits"] if args.quick else list(_uci.MULTICLASS))
    sizes, splits = ([200, 800], 1) if args.quick else ([200, 400, 800, 1_600, 3_200], args.splits)
    jobs = [
        (name, path, size, seed) for name, path in files.items() for size in sizes for seed in range(splits)
    ]
    report_curves(run_jobs(one_run, jobs, args), args.out / "open-set-forest.png")


if __name__ == "__main__":
    main()
