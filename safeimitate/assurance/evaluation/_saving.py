"""An evaluation as CSV, and to and from JSON."""

import csv
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safeimitate._archive import reading
from safeimitate.assurance.evaluation._rows import COLUMNS, typed
from safeimitate.conformal import check_count

if TYPE_CHECKING:
    import pandas as pd

    from safeimitate.assurance.evaluation._evaluation import Evaluation

_KIND, _VERSION = "evaluation", 1
_CSV_START = b'"monitor","fault","episode'
_FALLS = {"row": int, "step": int, "p_value": float}


def to_csv(frame: "pd.DataFrame") -> str:
    cells = frame.astype(object).map(_as_text)
    return cells.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")


def is_own_csv(path: str | os.PathLike[str]) -> bool:
    """Where a cause or a monitor is called "action", it would pass for a log."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(len(_CSV_START)) == _CSV_START


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def _records(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    """The rows as plain data, with None for what is not finite."""
    return json.loads(frame.to_json(orient="records", double_precision=15))


def to_json(result: "Evaluation", rows: bool) -> str:
    contents = {"kind": _KIND, "version": _VERSION, "within": result.within, "lead": result.lead}
    contents |= {"seed": result.seed, "table": _records(result.table)}
    if rows:
        contents["rows"] = _records(result.rows)
        if result.p_values is not None:
            contents |= {"p_values": result.p_values.to_dict("list"), "least_levels": result.least_levels}
    return json.dumps(contents, indent=None if rows else 1)  # indenting is several times slower


def from_json(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The arguments of `Evaluation`."""
    import pandas as pd

    with reading(path):
        contents = json.loads(Path(path).read_bytes())
        if not isinstance(contents, dict) or contents.get("kind") != _KIND:
            raise ValueError("It is not an evaluation in JSON.")
        if contents["version"] > _VERSION:
            raise ValueError(f"It has the newer format version {contents['version']}. Upgrade safeimitate.")
        if not (saved := contents.get("rows")):
            raise ValueError("It holds the table alone. Save with rows=True to open it again.")
        columns = {name: [row[name] for row in saved] for name in {**COLUMNS, **saved[0]}}
        rows = typed(columns)
        rows = rows.assign(**{name: own for name, own in columns.items() if name not in rows})
        found = {name: contents[name] for name in ("within", "lead", "seed")} | {"rows": rows}
        for name in "within", "lead":
            check_count(name, found[name])
        if "p_values" in contents:
            found["p_values"] = falls = pd.DataFrame(contents["p_values"])[[*_FALLS]].astype(_FALLS)
            found["least_levels"] = {name: float(own) for name, own in contents["least_levels"].items()}
            if not falls["row"].between(0, len(rows) - 1).all():
                raise ValueError("Its p-values do not match its rows. Restore the file from a copy.")
        return found
