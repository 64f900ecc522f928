"""Damaged files load or raise ValueError; where the format has checksums, what loads is unchanged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safeimitate.episodes import Episode, load_episodes, save_episodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ARRAYS = {"obs": np.arange(12.0).reshape(6, 2), "actions": np.arange(6), "episode": np.arange(6) // 3}
FRAME = pd.DataFrame({name: array.tolist() for name, array in ARRAYS.items()})
EDITS = st.lists(
    st.tuples(st.integers(0, 2**16), st.integers(0, 2), st.binary(max_size=2)), min_size=1, max_size=3
)


def write_npz(path):
    with open(path, "wb") as file:
        np.savez_compressed(file, **ARRAYS)


def write_hdf5(path):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file.update(ARRAYS)


WRITERS = {
    "saved": lambda path: save_episodes(Episode(ARRAYS["obs"], ARRAYS["actions"]), path),
    "npz": write_npz,
    "hdf5": write_hdf5,
    "parquet": FRAME.to_parquet,
    "arrow": FRAME.to_feather,
    "csv": FRAME.to_csv,
    "json": lambda path: FRAME.to_json(path, orient="records", lines=True),
}


def content(episodes):
    return [(episode.observations.tolist(), episode.actions.tolist()) for episode in episodes]


@pytest.mark.parametrize("kind", WRITERS)
def test_damaged_bytes(kind, tmp_path):
    path = tmp_path / "sample"
    WRITERS[kind](path)
    good, expected = path.read_bytes(), content(load_episodes(path))

    @given(EDITS, st.booleans())
    def check(edits, keep_length):
        data = bytearray(good)
        for position, removed, inserted in edits:
            start = position % len(data)
            data[start : start + (len(inserted) if keep_length else removed)] = inserted
        path.write_bytes(data)
        try:
            episodes = load_episodes(path)
        except ValueError as error:
            assert "sample" in str(error)
        else:
            assert content(episodes) == expected if kind in ("saved", "npz") else episodes

    check()


def test_a_damaged_parquet_schema_does_not_abort_the_process(tmp_path):
    path = tmp_path / "sample"
    FRAME.to_parquet(path)
    good = path.read_bytes()
    schema, refused = good.index(b"schema"), 0
    for position in range(schema, schema + 80):
        path.write_bytes(good[:position] + b"\0" + good[position + 1 :])
        try:
            load_episodes(path)
        except ValueError:
            refused += 1
    assert refused > 40


@given(
    st.lists(
        st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=4),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", ",,"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_numbers_in_any_dialect_are_read_exactly(tmp_path_factory, runs, dialect, newline):
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    rows = [(index, value, 0.5) for index, run in enumerate(runs) for value in run]
    frame = pd.DataFrame(rows, columns=["episode", "x", "action"])
    frame.to_csv(path, sep=dialect[0], decimal=dialect[1], lineterminator=newline)
    assert [episode.observations[:, 0].tolist() for episode in load_episodes(path)] == runs


@given(
    st.lists(st.lists(st.text('01.,-e[] "x', max_size=4), min_size=3, max_size=3), max_size=3),
    st.sampled_from(",;"),
)
def test_odd_cells_get_a_message_of_their_own(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text("\n".join(map(delimiter.join, [["episode", "x", "action"], *rows])))
    try:
        assert sum(map(len, load_episodes(path))) <= len(rows)
    except ValueError as error:
        assert "damaged" not in str(error)
