"""The records that a stream reports."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

UNKNOWN_LABEL = ""  # of a movement that is no class's action


class _EventTuple(NamedTuple):
    label: str
    start: float  # seconds since the first frame
    end: float
    confidence: float  # the probability of `label`
    person: int  # the track ID: from 1, in the order in which people came into view


class Event(_EventTuple):
    """One completed action or repetition of one person.

    It is a named tuple of five fields. As in `os.stat_result`, the further attributes are available
    by name only, and take no part in comparisons.

    Attributes:
        mirrored: Whether the action was done with the other side of the body than in training.
        familiarity: The open-set score minus its threshold, as in `Prediction`.
        joint_angle_ranges: The minimum and maximum degrees of each angle that was in view, by a
            name such as `left_knee`.
    """

    mirrored: bool
    familiarity: float
    joint_angle_ranges: dict[str, tuple[float, float]]

    def __new__(
        cls,
        label: str,
        start: float,
        end: float,
        confidence: float,
        person: int,
        *,
        mirrored: bool = False,
        familiarity: float = 0.0,
        joint_angle_ranges: Mapping[str, tuple[float, float]] | None = None,
    ) -> Self:
        event = super().__new__(cls, label, start, end, confidence, person)
        event.mirrored = mirrored
        event.familiarity = familiarity
        event.joint_angle_ranges = dict(joint_angle_ranges or {})
        return event

    @property
    def duration(self) -> float:
        """The seconds from `start` to `end`."""
        return self.end - self.start

    def to_dict(self) -> dict[str, Any]:
        """Returns all fields and attributes, for JSON."""
        return {**self._asdict(), "duration": self.duration, **vars(self)}

    @classmethod
    def _make(cls, iterable: Any) -> Self:  # type: ignore[override]
        return cls(*iterable)

    def _replace(self, **changes: Any) -> Self:  # type: ignore[override]
        return type(self)(**(self._asdict() | vars(self) | changes))


class ActiveAction(NamedTuple):
    """An action in progress. It is provisional: its event may have another label, or never come."""

    person: int  # the track ID
    label: str
    start: float  # seconds since the first frame
    confidence: float
