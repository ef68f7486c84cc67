"""What was found about a row, as codes with numbers. Code asks for these, and never reads a message."""

from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from msacc_nb.core import ShapeError
from msacc_nb.errors import DumpError
from msacc_nb.tables.columns import cells, has, words
from msacc_nb.tables.schema import Status


class Cause(StrEnum):
    SHAPES_DIFFER, CHECKSUM_DIFFERS = "shapes_differ", "checksum_differs"
    WEIGHTS_DIFFER, INPUTS_DIFFER, SETTING_DIFFERS = "weights_differ", "inputs_differ", "setting_differs"
    LOOKS_QUANTISED, UNREACHED, TOP_CLASS_CHANGED = "looks_quantised", "unreached", "top_class_changed"
    WEIGHTS_PARTED, TOKEN_CHANGED, FOLLOWS_TOKEN = "weights_parted", "token_changed", "follows_token"
    LONG_SUM, DROPOUT_DIFFERS, ARISES_INSIDE = "long_sum", "dropout_differs", "arises_inside"
    UNCHECKED, FOLLOWS_INPUT = "unchecked", "follows_input"
    # Of a checkpoint's weights.
    TRANSPOSED, NARROWED, CONSTANT, INITIAL_VALUES = "transposed", "narrowed", "constant", "initial_values"
    HEADS_PERMUTED, ROPE_PERMUTED, ROWS_PERMUTED = "heads_permuted", "rope_permuted", "rows_permuted"
    OTHER_WEIGHT, OTHER_LAYER = "other_weight", "other_layer"
    ABSENT, TIED, UNTIED, MADE_ANEW = "absent", "tied", "untied", "made_anew"

    def given(self, **numbers: Any) -> Clue:
        return Clue(self, numbers)


_SENTENCES = {
    Cause.SHAPES_DIFFER: "shapes differ",
    Cause.TRANSPOSED: "it is the golden transposed, with its axes in the order {axes}",
    Cause.NARROWED: "it is the golden, passed through the narrower type {dtype}",
    Cause.CONSTANT: "every value is {value:.5g}, as if it was left at {usually} and never loaded",
    Cause.INITIAL_VALUES: "it is unrelated to the golden, and looks like random initial values, "
    "with a standard deviation of {spread:.2g}",
    Cause.HEADS_PERMUTED: "{noun}s are permuted: {noun} {first} holds the golden's {noun} {source}, "
    "and {moved:,} of {count:,} {noun}s of {size:,} {lines} are out of place",
    Cause.ROPE_PERMUTED: "its {lines} are permuted for the other RoPE convention, from {change}, in heads of {size}",
    Cause.ROWS_PERMUTED: "its {lines} are permuted: {first} holds the golden's {source}, "
    "and {moved:,} of {count:,} are out of place",
    Cause.OTHER_WEIGHT: "equals the golden's {golden}",
    Cause.OTHER_LAYER: "equals the golden's {golden}, so it is shifted by {layers} ({shift:+})",
    Cause.ABSENT: "it is absent: only the golden has it",
    Cause.TIED: "it is tied to {to}, and the {side} saves the two once",
    Cause.MADE_ANEW: "only one side saves this buffer, which a model computes for itself",
    Cause.UNTIED: "the golden lacks it, as if it were tied to {golden}, but it is not equal to that",
    Cause.CHECKSUM_DIFFERS: "the checksum differs from the golden's",
    Cause.WEIGHTS_DIFFER: "the weights differ ({weight})",
    Cause.INPUTS_DIFFER: "the inputs differ",
    Cause.SETTING_DIFFERS: "{name} is {actual} here, {golden} in the golden",
    Cause.LOOKS_QUANTISED: "looks quantised, with scale {scale:.4g} and offset {offset:.4g}: "
    "golden ≈ (actual − offset) × scale. Pass quant= to compare it",
    Cause.UNREACHED: "the error does not reach the consumer, so the dump itself may be at fault",
    Cause.TOP_CLASS_CHANGED: "the top class changed from {golden} to {actual}, by a margin of {margin:.3g}",
    Cause.WEIGHTS_PARTED: "{weight} agreed in step {step}, and the updates since have moved the two apart",
    Cause.TOKEN_CHANGED: "in step {step}, generation picks token {actual} where the golden picks token {golden}, "
    "by a margin of {margin:.3g}",
    Cause.FOLLOWS_TOKEN: "generation picked another token in step {step}. Feed both runs the same tokens to check it",
    Cause.UNCHECKED: "it could not be judged",
    Cause.LONG_SUM: "formless error in a sum of {terms:,} products suggests a narrow accumulator",
    Cause.FOLLOWS_INPUT: "the error follows the input linearly, as it does when the weights differ",
    Cause.DROPOUT_DIFFERS: "it drops values in the {side} run only",
    Cause.ARISES_INSIDE: "it arises in this module's own code, and shows first in {tensor}",
}
_IN_RESULTS_OF_0_1 = {
    Cause.SHAPES_DIFFER: "shapes differ",
    Cause.CHECKSUM_DIFFERS: "checksum differs",
    Cause.WEIGHTS_DIFFER: "the weights differ",
    Cause.INPUTS_DIFFER: "the inputs differ",
    Cause.SETTING_DIFFERS: " here, ",
    Cause.LOOKS_QUANTISED: "looks quantised",
    Cause.UNREACHED: "does not reach the consumer",
    Cause.TOP_CLASS_CHANGED: "top class",
    Cause.UNCHECKED: "is expected to differ",
}
"""That format has no `causes`. These are the words that it stored for each, however the sentences change."""


class Clue(NamedTuple):
    """A cause with its numbers. `str` gives its sentence."""

    cause: Cause
    numbers: dict[str, Any]

    def __str__(self) -> str:
        among = " (sample {sample}; {changed:,} of {samples:,} samples changed)" * (self.numbers.get("samples", 1) > 1)
        return (_SENTENCES[self.cause] + among).format(**self.numbers)


def causes_cell(clues: Iterable[Clue]) -> str:
    """
    >>> causes_cell([Cause.WEIGHTS_DIFFER.given(weight="bias")]), causes_cell([])
    ('[{"cause":"weights_differ","weight":"bias"}]', '')
    """
    entries = [{"cause": cause, **numbers} for cause, numbers in clues]
    return orjson.dumps(entries, option=orjson.OPT_SERIALIZE_NUMPY).decode() if entries else ""


def causes_of_error(error: Exception | None) -> str:
    return causes_cell([Cause.SHAPES_DIFFER.given()] * isinstance(error, ShapeError))


def causes_cells(table: pd.DataFrame) -> list[str]:
    """The column, with the rows that were stored without one migrated."""
    found = cells(table, "causes")
    if None not in found:
        return found
    told = zip(*(words(table, name) for name in ("evidence", "pattern_evidence", "remark")), strict=True)
    reasons = np.where(has(table, Status.ERROR), np.array(words(table, "reason"), object), "")
    return [
        _migrated(why, said) if cell is None else cell for cell, why, said in zip(found, reasons, told, strict=True)
    ]


def _migrated(reason: str, told: tuple[str, ...]) -> str:
    text = "\n".join(told) if any(told) else reason
    return text and causes_cell(cause.given() for cause, phrase in _IN_RESULTS_OF_0_1.items() if phrase in text)


def causes_in(table: pd.DataFrame) -> list[Collection[str]]:
    """Each row's codes."""
    return [_codes(cell) if cell else () for cell in causes_cells(table)]


def clues_in(table: pd.DataFrame) -> list[list[Clue]]:
    """Of a table that was made just now. One from release 0.1.0 has no numbers."""
    return list(map(clues_of, causes_cells(table)))


def clues_of(cell: str) -> list[Clue]:
    return [Clue(Cause(entry.pop("cause")), entry) for entry in (orjson.loads(cell) if cell else ())]


def _codes(cell: str) -> list[str]:
    try:
        return [entry["cause"] for entry in orjson.loads(cell)]
    except ValueError, TypeError, LookupError:
        raise DumpError(f"The table's `causes` cell {cell[:80]!r} is damaged. Drop that column.") from None
