"""Pair two ONNX recordings by their values' names, which converters keep while they rename and drop nodes."""

import re
from collections.abc import Iterable

from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.rules import WHOLE_GOLDEN, Absence, Needs, Rule, Side

_CLAMPS = ("Relu", "Clip")
_INTEGER_KERNEL = re.compile("QLinear|QGemm")


class ValueNames(Rule):
    LISTED_BY = "paired by the name of its ONNX value"

    def __init__(self, actual: Side, is_renamed: bool) -> None:
        super().__init__(actual)
        self._is_renamed = is_renamed

    def needs(self, selection: Selection) -> Needs:
        return WHOLE_GOLDEN if "value_name" in self.actual.table else Needs()

    def applies(self) -> bool:
        return "value_name" in self.actual.table and "value_name" in self.golden.table

    def listed(self) -> Iterable[tuple[str, str]]:
        pairs = {} if self._is_renamed else _pairs_by_value(self.actual, self.golden)
        self._fused_away = _fused_away(self.actual, self.golden, pairs)
        return pairs.items()

    def why_none(self, row: int, wanted: str) -> str:
        return f"the golden's model has no {wanted} and no value of its name. A converter may have added it"

    def review_absence(self, absence: Absence) -> Absence:
        return absence._replace(excuse="") if absence.name in self._fused_away else absence


def _pairs_by_value(actual: Side, golden: Side) -> dict[str, str]:
    """The golden tensor of each actual tensor whose own name is not to be trusted."""
    values = actual.texts("value_name")
    # In a quantised model, a value, its integers and their dequantised copy share one name.
    by_kind = {key: row for row, key in enumerate(zip(golden.texts("value_name"), golden.op_type, strict=True))}
    by_value = {value: row for (value, _), row in by_kind.items() if value}
    by_name = {name: row for row, name in enumerate(golden.tensor)}
    readers: dict[str, set[str]] = {}
    for name, producers in zip(golden.tensor, golden.producers, strict=True):
        for producer in () if producers is None else producers:
            readers.setdefault(producer, set()).add(name)
    kept = {by_value.get(value) for value, op_type in zip(values, actual.op_type, strict=True) if op_type in _CLAMPS}
    # A quantiser drops a Relu or Clip and lets the integer range do its work.
    dropped = {
        producer: clamp
        for producer, names in readers.items()
        if len(names) == 1 and golden.op_type[clamp := by_name[min(names)]] in _CLAMPS and clamp not in kept
    }
    before = {clamp: by_name[producer] for producer, clamp in reversed(dropped.items()) if producer in by_name}

    pairs = {}
    for name, op, op_type, value in zip(actual.tensor, actual.op, actual.op_type, values, strict=True):
        is_numbered = re.fullmatch(rf"{re.escape(op_type)}_[0-9]+", op)  # by its place in the graph, which shifts
        has_namesake = name in by_name and golden.op_type[by_name[name]] == op_type and not is_numbered
        if has_namesake or value not in by_value:
            continue
        row = by_value[value]
        if (value, op_type) in by_kind:
            row = by_kind[value, op_type]
        elif _INTEGER_KERNEL.match(op_type):
            row = dropped.get(golden.tensor[row], row)
        elif row in before and golden.op_type[before[row]] == op_type:
            row = before[row]  # not yet clamped, though it took over the clamp's value name
        if golden.tensor[row] != name:
            pairs[name] = golden.tensor[row]
    return pairs


def _fused_away(actual: Side, golden: Side, pairs: dict[str, str]) -> set[str]:
    """The goldens that are not missing, since an integer kernel gives only what the clamp after them gives."""
    kernels = {name for name, kind in zip(actual.tensor, actual.op_type, strict=True) if _INTEGER_KERNEL.match(kind)}
    clamps = {pairs[name] for name in kernels & pairs.keys()}
    return {
        producer
        for name, op_type, producers in zip(golden.tensor, golden.op_type, golden.producers, strict=True)
        if name in clamps and op_type in _CLAMPS and producers is not None
        for producer in producers
    }
