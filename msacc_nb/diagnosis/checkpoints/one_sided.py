"""Weights that only one side has: absent, or tied to another and saved once."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from msacc_nb.diagnosis.checkpoints.twins import TwinIndex, role_of
from msacc_nb.diagnosis.checkpoints.weights import SavedWeight
from msacc_nb.errors import DumpError
from msacc_nb.tables import Cause, Clue, grouped

type Weights = Mapping[int, SavedWeight]

_MADE_ANEW = ("position_ids", "inv_freq", "masked_bias")
_LOOKED_AT = 64


def absent_from_actual(rows: list[int], goldens: Weights, paired: list[int]) -> Iterator[tuple[int, Clue]]:
    lacking = [goldens[row] for row in rows]
    tied = _ties(lacking, TwinIndex(goldens[row] for row in paired))
    for weight in lacking:
        if weight.row in tied:
            yield weight.row, Cause.TIED.given(to=tied[weight.row], side="actual")
        else:
            yield weight.row, (Cause.MADE_ANEW if _is_made_anew(weight) else Cause.ABSENT).given()


def absent_from_golden(
    rows: list[int], actuals: Weights, goldens: Weights, paired: list[int]
) -> Iterator[tuple[int, Clue]]:
    """A matrix outside the layers, with the shape of just one of the golden's, is taken for a copy of that one."""
    extra = [actuals[row] for row in rows]
    tied = _ties(extra, TwinIndex(goldens[row] for row in paired))
    tied |= _ties([weight for weight in extra if weight.row not in tied], TwinIndex(actuals[row] for row in paired))
    by_shape = grouped((goldens[row].shape, goldens[row].name) for row in paired)
    for weight in extra:
        alike = set(by_shape.get(weight.shape, ())) if weight.name.endswith("weight") else set()
        if weight.row in tied:
            yield weight.row, Cause.TIED.given(to=tied[weight.row], side="golden")
        elif _is_made_anew(weight):
            yield weight.row, Cause.MADE_ANEW.given()
        elif len(weight.shape) == 2 and len(alike) == 1 and not re.search(r"\.[0-9]+\.", f"{weight.name} {alike}"):
            yield weight.row, Cause.UNTIED.given(golden=alike.pop())


def _is_made_anew(weight: SavedWeight) -> bool:
    """Older releases of transformers saved these buffers. GPT-2's causal mask is called `bias`."""
    key, shape = weight.name.rpartition(".")[2], weight.shape
    return key in _MADE_ANEW or (key == "bias" and len(shape) == 4 and shape == (1, 1, shape[3], shape[3]))


def _ties(weights: list[SavedWeight], index: TwinIndex) -> dict[int, str]:
    """Untrained layers may be copies of each other, and all their biases 0, without being tied."""
    twins = {}
    for weight in weights:
        others = (other for other in index.equal_to(weight) if role_of(other.name) != role_of(weight.name))
        if twin := next(others, None):
            twins[weight.row] = twin.name
    modules = {_module(weight) for weight in weights if weight.row in twins and _varies(weight)}
    return {weight.row: twins[weight.row] for weight in weights if weight.row in twins and _module(weight) in modules}


def _module(weight: SavedWeight) -> str:
    return weight.name.rpartition(".")[0]


def _varies(weight: SavedWeight) -> bool:
    with suppress(DumpError):
        values = weight.piece([slice(_LOOKED_AT)] * min(len(weight.shape), 2))
        return bool(values.size and np.ptp(values) > 0)
    return False
