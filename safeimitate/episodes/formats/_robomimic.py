"""HDF5 files of robomimic and Isaac Lab, which hold a group for each demonstration."""

from .._episode import Episode, naming
from .._options import Options
from .._tree import append_row, nest
from ..tables._roles import natural, select
from ._arrays import joined
from ._hdf5 import Hdf5, grouped


def read_demos(file: Hdf5, options: Options) -> list[Episode]:
    """One episode per demonstration, or none if the file has another layout."""
    demos, episodes = grouped(file.names, r"data/[^/]*\d+"), []
    for demo in sorted(demos, key=natural):
        with naming(repr(demo.removeprefix("data/"))):
            episodes.append(_demo(file, demo, demos[demo], options))
    return options.screened(episodes)


def _demo(file: Hdf5, demo: str, names: list[str], options: Options) -> Episode:
    """Its ``dones`` are not read: they mark success, often on many steps."""
    keys = [name[4:] for name in names if name == "obs" or name.startswith("obs/")]
    if not keys:
        raise ValueError("obs is missing. Extract it first, with robomimic's dataset_states_to_obs.py.")
    if options.observation_columns:
        keys = select(keys, options.observation_columns, "observation_columns")
    sensors = {key: f"obs/{key}".rstrip("/") for key in keys}
    motors = select(names, options.action_columns or "actions", "action_columns")
    arrays = file.read([*sensors.values(), *motors, *({"rewards"} & set(names))], demo)
    actions = joined({name: arrays[name] for name in motors})
    observations = nest({key: arrays[name] for key, name in sensors.items()})
    if all(f"next_{name}" in names and len(arrays[name]) == len(actions) > 0 for name in sensors.values()):
        final = {key: file.last_row(f"{demo}/next_{name}") for key, name in sensors.items()}
        observations = append_row(observations, nest(final))
    success = file.attribute(demo, "success")  # Isaac Lab's
    return Episode(
        observations, actions, arrays.get("rewards"), failed=None if success is None else not success
    )
