"""The result of `certify`: what it says, and its file."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Self

from safeimitate._archive import atomic_write, check_size, reading
from safeimitate.conformal import binomial_upper_bound
from safeimitate.episodes import check_replaceable

_KIND, _VERSION = "safeimitate certificate", 1
_MAX_BYTES = 16 * 2**20


@dataclasses.dataclass(frozen=True)
class Candidate:
    """How one alarm level and safety action did.

    Attributes:
        action: The safety action's name.
        level: The alarm comes when ``p_value <= level``.
        failures: The episodes that count as failed, by condition.
        bound: The upper confidence bound on the failure rate. It holds for all candidates at once.
        failure_rate: The share of episodes that count as failed.
        alarm_rate: The share of episodes with an alarm.
        halt_rate: The share of episodes that were halted.
        handed_over: The share of steps in which the safety action chose the action.
        intrusion: The same, but counting too the steps that halts cut from the unguarded episodes.
        harmed: The episodes that count as failed, though the unguarded one on the same seed did not fail.
    """

    action: str
    level: float
    failures: dict[str, int]
    bound: float
    failure_rate: float
    alarm_rate: float
    halt_rate: float
    handed_over: float
    intrusion: float
    harmed: int


def simultaneous(confidence: float, candidates: int) -> float:
    """The confidence for each bound at which all hold together: Learn then Test with Bonferroni's rule."""
    return 1 - (1 - confidence) / candidates


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """A bound on a guarded system's failure rate. Prints as sentences, and is false if a target was not met.

    Attributes:
        confidence: The chance, over repeats of `certify`, that every bound here is right.
        target: The failure rate to certify, if one was given.
        candidates: Every alarm level and safety action that was tried.
        mix: The probability of each condition.
        counts: The episodes that were drawn of each.
        unguarded_failures: How many of those failed with no guard.
        halt_is_safe: Whether the user declared stopping safe.
        unreached: How many of the unguarded episodes ended before their fault began.
        distinct: How many of the unguarded episodes differ from one another.
        longest: The most steps in an episode.
        source: The environment and the policy.
        seed: Repeats the certificate.
    """

    confidence: float
    target: float | None
    candidates: tuple[Candidate, ...]
    mix: dict[str, float]
    counts: dict[str, int]
    unguarded_failures: dict[str, int]
    halt_is_safe: bool
    unreached: int
    distinct: int
    longest: int
    source: str
    seed: int

    @property
    def episodes(self) -> int:
        """How many each candidate ran."""
        return sum(self.counts.values())

    @property
    def chosen(self) -> Candidate | None:
        """The least intrusive candidate whose bound meets the target; None if there is none."""
        passed = [each for each in self.candidates if self.target is None or each.bound <= self.target]
        return min(passed, key=lambda each: (each.intrusion, each.bound, each.level), default=None)

    @property
    def _shown(self) -> Candidate:
        return self.chosen or min(self.candidates, key=lambda each: each.bound)

    @property
    def bound(self) -> float:
        """The upper bound on the failure rate of the chosen candidate or, with none, the lowest of all."""
        return self._shown.bound

    @property
    def unguarded_rate(self) -> float:
        """The share of the same episodes that failed with no guard."""
        return sum(self.unguarded_failures.values()) / self.episodes

    def __bool__(self) -> bool:
        return self.chosen is not None

    def _verdict(self) -> list[str]:
        shown, count = self._shown, len(self.candidates)
        # Rounded up, so that the sentence never claims more than is proven.
        lines = [
            f"With confidence {self.confidence:.10g}, the guarded system fails in at most "
            f"{math.ceil(1e4 * shown.bound) / 1e4:.2%} of episodes."
        ]
        if self.target is not None:
            verdict = "Certified: this meets" if self else "Not certified: no bound meets"
            lines.append(f"{verdict} the target of {100 * self.target:.10g}%.")
        lines.append(
            f"The safety action is {shown.action}, and the alarm comes when p_value <= {shown.level:.4g}."
        )
        if count > 1:
            passed = sum(self.target is not None and each.bound <= self.target for each in self.candidates)
            why = f"is the least intrusive of the {passed} certified" if self else "has the lowest bound"
            lines.append(f"Of {count} candidates, this one {why}. The bounds allow for trying all of them.")
        return lines

    def __repr__(self) -> str:
        shown, n = self._shown, self.episodes
        lines = [
            *self._verdict(),
            f"It failed in {sum(shown.failures.values())} of {n} fresh episodes ({shown.failure_rate:.1%}). "
            f"Unguarded, on the same seeds, {sum(self.unguarded_failures.values())} failed "
            f"({self.unguarded_rate:.1%}); {shown.harmed} failed only when guarded.",
            f"It alarmed in {shown.alarm_rate:.1%} of episodes, halted {shown.halt_rate:.1%}, and handed "
            f"over {shown.handed_over:.1%} of steps.",
            "Each episode's condition was drawn from this mix:",
            *(
                f"  {name}, with probability {self.mix[name]:.3g}: {shown.failures[name]} of {count} failed, "
                f"and {self.unguarded_failures[name]} unguarded."
                for name, count in self.counts.items()
            ),
            "Assumptions:",
            f"  Episodes in service are independent and drawn like these: {self.source}, the same monitor, "
            f"starts, time limit and mix. The longest had {self.longest} steps.",
            "  The bound is for the mix as a whole, not for each fault in it, nor for other faults.",
            "  Stopping was declared safe: a halted episode counts only if it had failed by then."
            if self.halt_is_safe
            else "  A halted episode counts as a failure.",
            "  Failure was judged on the true state, taken to be what the given environment shows before "
            "the listed faults.",
            f"  Nothing was tuned on these episodes (seed {self.seed}), nor is this the best of many tries.",
        ]
        if self.unreached:
            lines.append(
                f"{self.unreached} of the {n} episodes ended before their fault began, and say nothing of it."
            )
        if self.distinct < n:
            lines.append(
                f"Only {self.distinct} of the {n} episodes differ. If starts vary more in service, the bound "
                "does not cover them."
            )
        return "\n".join(lines)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write JSON at exactly ``path``, atomically; over a monitor or episodes only with ``force``."""
        check_replaceable(path, force=force)
        chosen = None if self.chosen is None else self.candidates.index(self.chosen)
        summary = {"text": str(self).splitlines(), "bound": self.bound, "chosen": chosen}
        contents = {"kind": _KIND, "version": _VERSION, **summary, **dataclasses.asdict(self)}
        with atomic_write(path) as file:
            file.write(json.dumps(contents, indent=1, allow_nan=False).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved certificate, and check that its bounds follow from its counts."""
        with reading(path):
            check_size(os.stat(path).st_size, "The file", _MAX_BYTES)
            contents = json.loads(Path(path).read_bytes())
            if not isinstance(contents, dict) or contents.get("kind") != _KIND:
                raise ValueError(f"It is not a {_KIND}.")
            if contents["version"] > _VERSION:
                raise ValueError(
                    f"It has the newer format version {contents['version']}. Upgrade safeimitate."
                )
            contents["candidates"] = tuple(Candidate(**each) for each in contents["candidates"])
            loaded = cls(**{field.name: contents[field.name] for field in dataclasses.fields(cls)})
            str(loaded)  # a field of the wrong type must fail here, and not when it is used
            each_confidence = simultaneous(loaded.confidence, len(loaded.candidates))
            for each in loaded.candidates:
                bound = binomial_upper_bound(sum(each.failures.values()), loaded.episodes, each_confidence)
                if not math.isclose(each.bound, bound, rel_tol=1e-6):
                    raise ValueError("A bound does not follow from its counts. Restore the file from a copy.")
            return loaded
