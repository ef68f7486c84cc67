"""What a replay asks of a model, whatever its framework."""

from collections.abc import Callable
from enum import Flag, auto
from typing import NamedTuple, Protocol

import numpy as np

from msacc_nb.recorders.output import Draft
from msacc_nb.replaying.arithmetic import Arithmetic

Moment = tuple[int | None, int | None]
"""A step and a rank."""
Spot = tuple[Moment, str]
"""A tensor of the model, by the model's own name for it."""
Versions = dict[int, np.ndarray]
"""What the model is to go on with, by the dump's row. A compiled model may hold one tensor in several types."""


class Work(Flag):
    """What the model did on the way from the last dumped tensors to this one."""

    PRODUCT = auto()  # it multiplied by a matrix of weights
    WEIGHTS = auto()  # it used weights in another way
    RANDOM = auto()
    ANGLES = auto()  # it took a cosine, as for a rotary embedding
    GATHERING = auto()  # it may have put tokens in an order of its own, as for experts


class Site(NamedTuple):
    """A tensor that the model has just made, and that the dump holds too."""

    rows: list[int]
    values: Callable[[], np.ndarray | None]
    """They may be overwritten once the visit is over."""
    dtype: str
    work: Work
    held: int | None = None
    """The row whose values were put in this very tensor, if nothing has changed it since."""
    close_calls: np.ndarray | None = None
    """Marks the tokens for which rounding could have tipped a router's choice on the way."""
    spot: Spot = ((None, None), "")


class Course(Protocol):
    """Where the dump's tensors lie in the model."""

    parents: list[list[int]]
    epsilon: float
    """That of the actual's arithmetic."""

    def rows_at(self, moment: Moment, name: str) -> list[int]:
        """For the model's own name for a tensor."""

    def is_watched(self, moment: Moment, name: str) -> bool:
        """Whether some row holds it, or is worked out from it."""


Visit = Callable[[Site], Versions]


class Reference(Protocol):
    moments: list[Moment]
    frequencies: str | None = None
    """The type that its rotary frequencies are rounded to, which may be set. None if it has none."""

    def record(self, drafts: dict[Moment, Draft]) -> None:
        """The model's own run."""

    def run(self, course: Course, visit: Visit, arithmetic: Arithmetic | None = None) -> list[Result]:
        """In float32 or wider, unless `arithmetic` is given."""


class Result(NamedTuple):
    """The main output of one call of the model."""

    name: str
    values: np.ndarray
