import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from safeimitate.episodes import Episode, load_episodes, save_episodes

DTYPES = st.sampled_from(["f4", "f8", "i8", "u1", "?"]).map(np.dtype)
VALUES = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.text(max_size=3),
        DTYPES.flatmap(hnp.from_dtype),
        hnp.arrays(DTYPES, hnp.array_shapes(max_dims=2, min_side=0, max_side=2)),
    ),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from(["a", "b", 1]), inner)
    ),
    max_leaves=4,
)


def exact(value):
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(exact, value))
    return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else repr(value)


def test_every_field_is_kept(tmp_path):
    bare = Episode({"goal": np.ones((2, 2), np.float32), "arm": (np.arange(2),)}, np.array([0.5, 1]))
    full = bare.replace(
        rewards=[1.0, np.nan],
        proposed_actions=[0.5, 2],
        terminated=False,
        truncated=True,
        infos=[{}, {"safety": {"cause": "state"}}],
        failed=True,
        seed=2**64 - 1,
        source="Bench é",
        sensor_names=["x", "y", "=z"],
        action_names=["u"],
        halted=True,
    )
    episodes = [full, bare.replace(source="other")]
    save_episodes(episodes, tmp_path / "demos")
    for loaded, episode in zip(load_episodes(tmp_path / "demos"), episodes, strict=True):
        assert exact(dataclasses.asdict(loaded)) == exact(dataclasses.asdict(episode))


@given(st.lists(st.dictionaries(st.sampled_from("xyz"), VALUES), min_size=1, max_size=4))
def test_any_infos_round_trip(tmp_path_factory, infos):
    path = tmp_path_factory.getbasetemp() / "infos"
    save_episodes(Episode(np.zeros(len(infos)), np.zeros(len(infos)), infos=infos), path)
    assert exact(load_episodes(path)[0].infos) == exact(infos)


def test_objects_and_nan(tmp_path):
    with pytest.warns(UserWarning, match="object in infos is saved as None"):
        save_episodes(Episode([np.nan], [0], infos=[{"handle": object(), "n": 1}]), tmp_path / "x")
    with pytest.raises(ValueError, match=r"episode 0: observations has NaN at step 0.*allow_nan"):
        load_episodes(tmp_path / "x")
    assert load_episodes(tmp_path / "x", allow_nan=True)[0].infos == [{"handle": None, "n": 1}]
