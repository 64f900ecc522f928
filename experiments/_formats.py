"""Each format of episodes: how to write a sample, and the shortest ways to read it without us."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import zarr
from minari.dataset.minari_storage import MinariStorage

import safeimitate as si
from experiments._plant import spaces

Triples = list[tuple[np.ndarray, ...]]


FIELDS = ("observations", "actions", "rewards")


def flat(episodes: list[si.Episode]) -> dict[str, np.ndarray]:
    """One row per step, as in D4RL."""
    arrays = {name: np.concatenate([getattr(e, name)[: len(e)] for e in episodes]) for name in FIELDS}
    return arrays | {"timeouts": np.concatenate([np.arange(len(e)) == len(e) - 1 for e in episodes])}


def table(episodes: list[si.Episode]) -> pa.Table:
    """A log with one column per number."""
    arrays, (episode, step) = flat(episodes), np.indices((len(episodes), len(episodes[0]))).reshape(2, -1)
    columns = {"episode": episode, "step": step, "reward": arrays["rewards"]}
    for prefix, name in (("obs", "observations"), ("action", "actions")):
        columns |= {f"{prefix}_{index}": column for index, column in enumerate(arrays[name].T)}
    return pa.table(columns)


def lists(array: np.ndarray) -> pa.Array:
    """Nested Arrow lists, one level for each axis but the first."""
    values = pa.array(array.ravel())
    for size in array.shape[:0:-1]:
        values = pa.ListArray.from_arrays(np.arange(0, len(values) + 1, size, dtype=np.int32), values)
    return values


def write_csv(episodes: list[si.Episode], path: Path) -> None:
    pyarrow.csv.write_csv(table(episodes), path)


def write_parquet(episodes: list[si.Episode], path: Path) -> None:
    pq.write_table(table(episodes), path)


def write_json_lines(episodes: list[si.Episode], path: Path) -> None:
    table(episodes).to_pandas().to_json(path, orient="records", lines=True, double_precision=7)


def write_zarr(episodes: list[si.Episode], path: Path) -> None:
    root = zarr.open_group(path, mode="w", zarr_format=2)
    for name in FIELDS:
        root[f"data/{name}"] = flat(episodes)[name]
    root["meta/episode_ends"] = np.cumsum([len(episode) for episode in episodes])


def write_npz(episodes: list[si.Episode], path: Path) -> None:
    with open(path, "wb") as file:
        np.savez(file, **flat(episodes))  # type: ignore[arg-type]


def write_hdf5(episodes: list[si.Episode], path: Path) -> None:
    with h5py.File(path, "w") as file:
        file.update(flat(episodes))


def write_robomimic(episodes: list[si.Episode], path: Path) -> None:
    with h5py.File(path, "w") as file:
        for index, e in enumerate(episodes):
            arrays = {"obs": e.observations[:-1], "actions": e.actions, "rewards": e.rewards}
            file.create_group(f"data/demo_{index}").update(arrays)


def write_imitation(episodes: list[si.Episode], path: Path) -> None:
    obs, acts, rews = (lists(np.stack([getattr(e, name) for e in episodes])) for name in FIELDS)
    rest = {"infos": [["{}"] * len(e) for e in episodes], "terminal": [True] * len(episodes)}
    rows = pa.table({"obs": obs, "acts": acts, "rews": rews, **rest})
    with pa.ipc.new_stream(str(path), rows.schema) as stream:
        stream.write_table(rows, 1000)


def write_minari(episodes: list[si.Episode], path: Path) -> None:
    path.mkdir()
    storage = MinariStorage.new(path / "data", *spaces(episodes[0].observations.shape[1]))
    flags = dict.fromkeys(("terminations", "truncations"), np.zeros(len(episodes[0]), bool))
    fields = ({name: getattr(e, name) for name in FIELDS} | flags for e in episodes)
    storage.update_episodes(minari.data_collector.EpisodeBuffer(**each) for each in fields)
    storage.update_metadata({"dataset_id": "speed-v0", "minari_version": minari.__version__})


def write_lerobot(episodes: list[si.Episode], path: Path) -> None:
    arrays, log = flat(episodes), table(episodes)
    vectors = {"observation.state": lists(arrays["observations"]), "action": lists(arrays["actions"])}
    rest = {"next.reward": log["reward"], "episode_index": log["episode"], "frame_index": log["step"]}
    for folder in ("meta", "data"):
        (path / folder).mkdir(parents=True)
    (path / "meta/info.json").write_text(json.dumps({"features": {name: {} for name in vectors}}))
    pq.write_table(pa.table(vectors | rest), path / "data/file-000.parquet")


def cut(arrays: Sequence[np.ndarray], ends: np.ndarray) -> Triples:
    return list(zip(*(np.split(array, np.flatnonzero(ends) + 1) for array in arrays), strict=True))


def by_pandas(read: Callable[[Path], pd.DataFrame], path: Path) -> Triples:
    frame = read(path)
    arrays = [frame.filter(like=name).to_numpy() for name in ("obs", "action")] + [frame["reward"].to_numpy()]
    return [tuple(array[rows] for array in arrays) for rows in frame.groupby("episode").indices.values()]


def by_arrow(read: Callable[[Path], pa.Table], path: Path) -> Triples:
    log = read(path)
    arrays = [
        np.column_stack([log[name].to_numpy() for name in log.column_names if name.startswith(prefix)])
        for prefix in ("obs", "action")
    ]
    return cut([*arrays, log["reward"].to_numpy()], np.diff(log["episode"].to_numpy()))


def by_name(open_file: Callable[[Path], Any], path: Path) -> Triples:
    with open_file(path) as file:
        return cut([file[name][...] for name in FIELDS], file["timeouts"][:-1])


def by_zarr(path: Path) -> Triples:
    root: Any = zarr.open_group(path, mode="r")
    ends = root["meta/episode_ends"][:-1]
    return list(zip(*(np.split(root[f"data/{name}"][...], ends) for name in FIELDS), strict=True))


def by_demo(path: Path) -> Triples:
    with h5py.File(path) as file:
        demos = (file[f"data/demo_{index}"] for index in range(len(file["data"])))
        return [tuple(demo[name][()] for name in ("obs", "actions", "rewards")) for demo in demos]


def by_row(path: Path) -> Triples:
    rows = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
    nested = [
        [np.array(row.values.flatten()).reshape(len(row), -1) for row in rows[name]]
        for name in ("obs", "acts")
    ]
    return list(zip(*nested, [np.array(row.values) for row in rows["rews"]], strict=True))


def by_minari(path: Path) -> Triples:
    return [(e.observations, e.actions, e.rewards) for e in minari.MinariDataset(path / "data")]


def by_lerobot(path: Path) -> Triples:
    frame = pd.read_parquet(path / "data/file-000.parquet", use_threads=False)
    arrays = [np.stack(frame[name].to_numpy()) for name in ("observation.state", "action")]
    return cut([*arrays, frame["next.reward"].to_numpy()], np.diff(frame["episode_index"]))


class Format(NamedTuple):
    """``write`` makes the file that we read. The peers read it too, unless they have ``write_theirs``."""

    write: Callable[[list[si.Episode], Path], None]
    peers: dict[str, Callable[[Path], Triples]]
    write_theirs: Callable[[list[si.Episode], Path], None] | None = None


_arrow_csv = partial(pyarrow.csv.read_csv, read_options=pyarrow.csv.ReadOptions(use_threads=False))
_arrow_json = partial(pyarrow.json.read_json, read_options=pyarrow.json.ReadOptions(use_threads=False))
FORMATS = {
    "CSV": Format(
        write_csv, {"pandas": partial(by_pandas, pd.read_csv), "pyarrow": partial(by_arrow, _arrow_csv)}
    ),
    "Parquet": Format(
        write_parquet,
        {
            "pandas": partial(by_pandas, partial(pd.read_parquet, use_threads=False)),
            "pyarrow": partial(by_arrow, lambda path: pq.ParquetFile(path).read(use_threads=False)),
        },
    ),
    "JSON lines": Format(write_json_lines, {"pyarrow": partial(by_arrow, _arrow_json)}),
    "npz": Format(write_npz, {"numpy": partial(by_name, np.load)}),
    "HDF5, flat": Format(write_hdf5, {"h5py": partial(by_name, h5py.File)}),
    "zarr": Format(write_zarr, {"zarr": by_zarr}),
    "robomimic": Format(write_robomimic, {"h5py": by_demo}),
    "imitation": Format(write_imitation, {"pyarrow": by_row}),
    "Minari": Format(write_minari, {"Minari": by_minari}),
    "LeRobot": Format(write_lerobot, {"pandas": by_lerobot}),
    "saved": Format(si.save_episodes, {"numpy": partial(by_name, np.load)}, write_npz),
}
