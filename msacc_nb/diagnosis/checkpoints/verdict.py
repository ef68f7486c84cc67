"""The evidence columns of a checkpoint, written over those that suit a run."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from msacc_nb.diagnosis.checkpoints.casts import Misses, count_misses, has_even_spacing
from msacc_nb.diagnosis.checkpoints.explanation import counted, drawn_at_random, exact_cause
from msacc_nb.diagnosis.checkpoints.one_sided import absent_from_actual, absent_from_golden
from msacc_nb.diagnosis.checkpoints.twins import TwinIndex
from msacc_nb.diagnosis.checkpoints.weights import weights_of
from msacc_nb.diagnosis.signals import Signals, is_missing, is_stray
from msacc_nb.diagnosis.values import RowValues
from msacc_nb.errors import joined
from msacc_nb.measuring.loading import scan_pair
from msacc_nb.tables import Basis, Cause, Clue, Status, causes_cell, causes_in, grouped, has, is_among, producer_of
from msacc_nb.tables.causes import clues_of
from msacc_nb.tables.state_dicts import is_checkpoint, is_state_key

_WRONG = 1e4
"""A wrong weight's least excess. It doubles with the error, which ranks them."""
_WIDESPREAD = 1e-3
"""Arithmetic leaves more than this share of a tensor's elements different."""
_AS_GRADIENTS = "most tensors differ throughout, so they were judged as gradients, not as a checkpoint"
_KINDS = {
    **dict.fromkeys((Cause.TRANSPOSED, Cause.HEADS_PERMUTED, Cause.ROPE_PERMUTED, Cause.ROWS_PERMUTED), "layout"),
    Cause.NARROWED: "precision",
}


def holds_checkpoint(signals: Signals) -> bool:
    """By either side's names. Weights that belong to a step are being trained, and may have moved apart."""
    table = signals.table
    due = ~is_stray(table)
    is_saved = signals.is_output & np.isnan(signals["step"]) & is_among(table, "op_type", "", "Parameter")
    if not is_saved[due].all():
        return False
    own, goldens = (np.array(signals.text(name), object) for name in ("op", "golden_tensor"))
    return is_checkpoint(own[due].tolist()) or is_checkpoint(
        [producer_of(golden) or op for op, golden in zip(own[due], goldens[due], strict=True)]
    )


class WeightJudge:
    """`columns` is the evidence as for any run. It stands where the user allows some error, or a row may be no weight.

    `is_declared` marks the rows that have a `precision=`.
    """

    def __init__(
        self, signals: Signals, values: RowValues, columns: dict[str, Any], is_declared: np.ndarray, by_tolerance: bool
    ) -> None:
        self._signals, self._values, self._columns = signals, values, columns
        table = signals.table
        self._actuals, self._goldens = weights_of(table), weights_of(table, "golden_")
        self._passed = (columns["excess"] < 1) & (columns["inherited_excess"] < 1) & ~signals.broken
        is_uneven = [not has_even_spacing(dtype) for dtype in signals.text("dtype")]
        self._may_differ = is_declared | by_tolerance | signals.quantised | np.array(is_uneven, bool)
        self._compared = has(table, Status.COMPARED) & has(table, Basis.VALUES)
        self._misshapen = np.array([Cause.SHAPES_DIFFER in found for found in causes_in(table)], bool)
        self._misshapen &= has(table, Status.ERROR)
        self._missing, self._extra = is_missing(table), has(table, Status.UNMATCHED) & ~is_stray(table)
        self._is_typed = is_among(table, "op_type", "Parameter")
        columns["op_type"] = np.array(signals.text("op_type"), object)

    def run(self) -> None:
        for rows in grouped(zip(self._signals.place.tolist(), range(self._signals.size), strict=True)).values():
            paired = [row for row in rows if row in self._actuals and row in self._goldens]
            index = TwinIndex(self._goldens[row] for row in rows if row in self._goldens)
            self._judge_values([row for row in paired if self._compared[row]], index)
            for row in (row for row in paired if self._misshapen[row]):
                self._judge_shape(row, index)
            for row, clue in self._one_sided(rows, paired):
                if clue.cause in (Cause.TIED, Cause.MADE_ANEW):
                    self._write(row, 0, [clue], remark=str(clue))
                else:
                    self._accuse(row, clue)

    def _judge_values(self, rows: list[int], index: TwinIndex) -> None:
        signals, actuals, goldens = self._signals, self._actuals, self._goldens
        misses = {row: self._misses(row) for row in rows if not (self._may_differ[row] and self._passed[row])}
        cast = [row for row in misses if actuals[row].dtype != goldens[row].dtype and not signals.exact[row]]
        cast = [row for row in cast if len(actuals[row].shape) > 1] or cast
        # One weight that strays from its golden's grid was changed. If most do, the golden is itself a cast.
        is_golden_cast = 2 * sum(misses[row].nearest > 2 and not misses[row].either_way for row in cast) > len(cast)
        wrong: dict[int, Clue | None] = {}
        for row, found in misses.items():
            if not found.nearest:
                self._write(row, 0, [])
            elif not found.towards_zero:
                self._write(row, 0, [], remark="the cast rounds towards zero, not to nearest")
            elif is_golden_cast and not found.either_way:
                self._write(row, 0, [], remark=f"it agrees as far as the golden's {goldens[row].dtype} can show")
            else:
                wrong[row] = exact_cause(signals, actuals[row], goldens[row], found, index)
        noisy = {row for row, clue in wrong.items() if not clue and self._is_widespread(row, misses[row])}
        most_are_noisy = 2 * len(noisy) > len(rows)
        are_gradients = most_are_noisy and self._may_be_gradients(rows)
        for row, clue in wrong.items():
            if are_gradients and self._passed[row]:
                self._columns["remark"][row] = _AS_GRADIENTS
            elif most_are_noisy or not (row in noisy and self._may_be_result(row)):
                self._accuse(row, clue or drawn_at_random(signals, row), misses[row])

    def _misses(self, row: int) -> Misses:
        """The measuring pass has counted the elements that differ at all."""
        signals, dtypes = self._signals, (self._actuals[row].dtype, self._goldens[row].dtype)
        if not (count := int(signals["differing"][row] + signals["masked"][row])):
            return Misses()
        shares = self._values.read(row, lambda cells, _: scan_pair(cells, lambda part: count_misses(part, *dtypes)))
        found = reduce(Misses.plus, shares or (), Misses())
        # Integers are scanned as floats, which may not tell large ones apart.
        return Misses(count, count, count, found.first) if signals.exact[row] or shares is None else found

    def _is_widespread(self, row: int, misses: Misses) -> bool:
        elements = self._signals["elements"][row]
        return bool(misses.nearest > max(_WIDESPREAD * elements, elements > 1))

    def _may_be_gradients(self, rows: list[int]) -> bool:
        """They have their weights' keys. A normalisation's weight is mostly positive, unlike its gradient."""
        signals, goldens = self._signals, self._goldens
        gains = [row for row in rows if len(goldens[row].shape) == 1 and goldens[row].name.endswith("weight")]
        are_positive = signals["golden_mean"][gains] > signals["golden_std"][gains]
        return not (self._is_typed[rows].any() or 2 * are_positive.sum() > len(gains))

    def _may_be_result(self, row: int) -> bool:
        """One or two may be saved beside the weights. Outside any module, it may also inherit their error."""
        names = self._actuals[row].name, self._goldens[row].name
        if self._is_typed[row] or any(map(is_state_key, names)):
            return False
        return bool(self._passed[row] or ("." not in names[1] and self._columns["excess"][row] < 1))

    def _judge_shape(self, row: int, index: TwinIndex) -> None:
        actual, golden = self._actuals[row], self._goldens[row]
        clue = exact_cause(self._signals, actual, golden, Misses(), index)
        shapes = f"its shape is {list(actual.shape)}, and the golden's {list(golden.shape)}"
        self._accuse(row, clue, note=shapes)

    def _one_sided(self, rows: list[int], paired: list[int]) -> Iterator[tuple[int, Clue]]:
        actuals, goldens = self._actuals, self._goldens
        if missing := [row for row in rows if self._missing[row] and row in goldens]:
            yield from absent_from_actual(missing, goldens, paired)
        if extra := [row for row in rows if self._extra[row] and row in actuals and row not in goldens]:
            yield from absent_from_golden(extra, actuals, goldens, paired)

    def _accuse(self, row: int, clue: Clue | None, misses: Misses | None = None, note: str = "") -> None:
        """With no clue, any form that was found in its error is kept."""
        signals, columns = self._signals, self._columns
        differs = Cause.WEIGHTS_DIFFER.given(weight=signals.text("op")[row].rpartition(".")[2])
        clues = [differs, *[Cause.SHAPES_DIFFER.given()] * int(self._misshapen[row])]
        if clue:
            kind, evidence, clues = _KINDS.get(clue.cause, "weight"), joined(str(clue), note), [clue, *clues]
        else:
            kind = columns["pattern"][row] if columns["excess"][row] >= 1 else ""
            form = columns["pattern_evidence"][row].removeprefix(f"{differs}: ") if kind else ""
            if kind in ("", "unknown", "position", "drift"):  # a weight has no tokens, and no ops before it
                kind, form = "weight", "" if note else f"relative error {signals['rel_l2_error'][row]:.3g}"
            count = misses and counted(misses, signals["elements"][row], self._actuals[row], self._goldens[row])
            evidence = f"{differs}: {joined(form, count or note)}"
            clues += [found for found in clues_of(columns["causes"][row]) if found.cause == Cause.LOOKS_QUANTISED]
        error = signals.error[row] if self._compared[row] and not signals.broken[row] else 1
        self._write(row, _WRONG * (1 + min(error, 1)), clues, pattern=kind, pattern_evidence=evidence)

    def _write(self, row: int, excess: float, clues: list[Clue], **texts: str) -> None:
        written = dict.fromkeys(("pattern", "pattern_evidence", "remark", "error_source", "caveat"), "") | texts
        figures = {"excess": excess, "inherited_excess": 0, "upstream_error": 0, "score_cap": np.inf}
        for name, cell in (written | figures | {"causes": causes_cell(clues), "op_type": "Parameter"}).items():
            self._columns[name][row] = cell
