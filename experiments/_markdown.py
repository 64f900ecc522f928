"""Tables that can be pasted into the manual."""

from pathlib import Path

import pandas as pd


def markdown(table: pd.DataFrame) -> str:
    lines = [list(table.columns), ["---"] * table.shape[1], *table.astype(object).to_numpy().tolist()]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def publish(tables: dict[str, pd.DataFrame], folder: Path) -> None:
    """Print the tables under their titles, with their indices, and keep them in ``tables.md``."""
    text = "".join(f"## {title}\n\n{markdown(table.reset_index())}\n\n" for title, table in tables.items())
    (folder / "tables.md").write_text(text, encoding="utf-8")
    print(text)
