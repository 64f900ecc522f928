"""What the built-in detectors share: input checks, settings, and storage as plain arrays."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from ._scaling import centre_and_scale, standardise_all

Arrays = dict[str, np.ndarray]
Layout = dict[str, tuple[type, tuple[str | int, ...]]]

_FLOAT64 = np.dtype(np.float64)
_BATCH = 4096  # rows per kernel call: scratch memory stays flat, and Ctrl-C is heard


def as_rows(X: ArrayLike) -> np.ndarray:
    """``X`` as a C-ordered float64 array of shape (rows, columns)."""
    rows = np.asarray(X, order="C")
    if rows.dtype is not _FLOAT64:
        try:
            rows = rows.astype(np.float64, casting="unsafe" if rows.dtype == object else "same_kind")
        except (TypeError, ValueError) as error:
            raise ValueError(f"X must be a dense array of real numbers; encode it first ({error}).") from None
    if rows.ndim != 2:
        raise ValueError(f"X must have shape (rows, columns), got {rows.shape}. For one row, pass [row].")
    return rows


def as_training_rows(X: ArrayLike) -> np.ndarray:
    """:func:`as_rows`, refusing what no detector can learn from."""
    rows = as_rows(X)
    if len(rows) < 2 or not rows.shape[1]:
        raise ValueError(f"Fitting needs at least 2 rows and 1 column, got shape {rows.shape}.")
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise ValueError(
            f"X[{row}, {column}] is {rows[row, column]}. Drop or impute such rows before fitting."
        )
    return rows


def aligned(array: np.ndarray, dtype: type) -> np.ndarray:
    """A C-ordered copy that starts on a cache line, so that no vector load straddles two."""
    size = array.size * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    result: np.ndarray = buffer[start : start + size].view(dtype).reshape(array.shape)
    result[...] = array
    return result


def subsample(rows: np.ndarray, limit: int, seed: int | np.random.Generator | None) -> np.ndarray:
    """At most ``limit`` of the rows, drawn without replacement."""
    return rows if len(rows) <= limit else np.random.default_rng(seed).choice(rows, limit, replace=False)


def setting(default: float | None, low: float, high: float, kind: type = Integral) -> Any:
    """A constructor argument with its valid range, both ends included."""
    return dataclasses.field(default=default, metadata={"range": (low, high), "kind": kind})


def real_setting(default: float, low: float, high: float) -> Any:
    """A :func:`setting` that need not be a whole number."""
    return setting(default, low, high, Real)


def seed_setting() -> Any:
    """The ``seed`` of a detector that draws at random."""
    return setting(None, 0, 2**64 - 1)


@dataclasses.dataclass(eq=False)
class Detector(ABC):
    """The base of the built-in detectors. A subclass is a dataclass whose fields are its settings."""

    # The fitted arrays, in the order that `_score` takes them: dtype and shape. Sizes that share a name
    # must agree, and "d" is the number of columns.
    _layout: ClassVar[Layout]

    def __post_init__(self) -> None:
        self._model: tuple[np.ndarray, ...] = ()
        self._columns = -1

    @abstractmethod
    def _fit(self, rows: np.ndarray) -> Arrays:
        """The arrays of ``_layout``, from standardised rows."""

    @staticmethod
    @abstractmethod
    def _score(rows: np.ndarray, units: np.ndarray, *model: Any) -> np.ndarray:
        """The scores of raw rows, given the centre and scale in ``units`` and the arrays of ``_layout``."""

    @staticmethod
    def _consistent(model: Arrays) -> bool:
        """Whether arrays of the right shapes also hold values that are safe to score with."""
        return True

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn from finite rows of shape (n, d), in any units. ``y`` is ignored."""
        self._check_settings()
        rows = as_training_rows(X)
        units = np.stack(centre_and_scale(rows))
        standard = standardise_all(rows, units)
        if not np.isfinite(standard).all():
            raise ValueError(
                "X spans more than a float64 can hold. Divide its largest columns by a constant."
            )
        self._adopt({"units": units, **self._fit(standard)})
        return self

    def anomaly_score(self, X: ArrayLike) -> np.ndarray:
        """One score per row, higher for stranger rows; infinity for a row that is not finite or overflows."""
        rows = as_rows(X)
        if rows.shape[1] != self._columns:
            self._check_fitted()
            raise ValueError(
                f"X has {rows.shape[1]} columns, but the detector was fitted on {self._columns}."
            )
        if len(rows) <= _BATCH:
            return self._score(rows, *self._model)
        batches = (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))
        return np.concatenate([self._score(batch, *self._model) for batch in batches])

    @property
    def n_features_in_(self) -> int:
        """The number of columns fitted on; absent before ``fit``."""
        if not self._model:
            raise AttributeError("n_features_in_ exists only after fit(X).")
        return self._columns

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings, as scikit-learn's ``clone`` and searches expect."""
        return dataclasses.asdict(self)

    def set_params(self, **settings: Any) -> Self:
        """Change settings for the next ``fit``."""
        if unknown := settings.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has {list(self.get_params())}, not {sorted(unknown)}.")
        vars(self).update(settings)
        return self

    def to_arrays(self) -> Arrays:
        """The settings and the fitted model as numeric arrays, for :meth:`from_arrays`."""
        self._check_fitted()
        self._check_settings()
        arrays = {name: array.copy() for name, array in zip(self._full_layout(), self._model, strict=True)}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            dtype = np.uint64 if field.metadata["kind"] is Integral else np.float64
            arrays[f"setting_{field.name}"] = np.array([] if value is None else [value], dtype)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Restore a detector. Arrays that :meth:`to_arrays` could not have written raise ``ValueError``."""

        def require(holds: object, fault: str) -> None:
            if not holds:
                raise ValueError(f"The stored {cls.__name__} is damaged: {fault}. Fit and save it again.")

        settings = {f"setting_{field.name}": field.name for field in dataclasses.fields(cls)}
        odd = set(arrays) ^ {*settings, *cls._full_layout()}
        require(not odd, f"missing or unknown arrays {sorted(odd)}")
        detector = cls()
        for key, name in settings.items():
            value = np.asarray(arrays[key])
            require(value.shape in ((0,), (1,)) and value.dtype.kind in "uif", f"{key} is not one number")
            setattr(detector, name, value.item() if value.size else None)
        detector._check_settings()

        model: Arrays = {}
        sizes: dict[str | int, int] = {}
        for name, (dtype, axes) in cls._full_layout().items():
            array = np.asarray(arrays[name])
            require(np.can_cast(array.dtype, dtype, "equiv"), f"{name} has dtype {array.dtype}")
            require(array.ndim == len(axes) and array.size, f"{name} has shape {array.shape}")
            for axis, size in zip(axes, array.shape, strict=True):
                expected = axis if isinstance(axis, int) else sizes.setdefault(axis, size)
                require(size == expected, f"{name} has shape {array.shape}")
            require(np.isfinite(array).all(), f"{name} is not finite")
            model[name] = array
        require((model["units"][1] > 0).all() and cls._consistent(model), "a value is out of range")
        detector._adopt(model)
        return detector

    @classmethod
    def _full_layout(cls) -> Layout:
        return {"units": (np.float64, (2, "d")), **cls._layout}

    def _adopt(self, model: Arrays) -> None:
        layout = self._full_layout().items()
        self._model = tuple(aligned(model[name], dtype) for name, (dtype, _) in layout)
        self._columns = model["units"].shape[1]

    def _check_fitted(self) -> None:
        if not self._model:
            raise ValueError(f"This {type(self).__name__} is not fitted; call fit(X) first.")

    def _check_settings(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), field.metadata["kind"]
            low, high = field.metadata["range"]
            if value is None and field.default is None:
                continue
            if not isinstance(value, kind) or not low <= value <= high:
                number = "a whole number" if kind is Integral else "a number"
                raise ValueError(f"{field.name} must be {number} from {low} to {high}, got {value!r}.")
