"""A quantised run against a float golden: the goldens' names, and the factors that dequantise each tensor."""

import math
from collections.abc import Iterator

from msacc_nb.core import Factors, dtype_of
from msacc_nb.readers.amct.facts import GivenFactors, QuantFacts, role_of
from msacc_nb.readers.amct.float_names import REMEDY, Counterpart, FloatNames, held_tensor
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.graphs.models import Models
from msacc_nb.readers.rules import WHOLE_GOLDEN, Needs, Pair, Rule, Side, View
from msacc_nb.tables import file_safe, split_tensor_name


class Quantisation(Rule):
    def __init__(self, actual: Side, facts: QuantFacts, originals: Models | None) -> None:
        super().__init__(actual)
        self._facts = facts
        self.scopes: dict[str, FloatNames] = {}
        self._counterparts: dict[int, Counterpart] = {}
        self._origins: dict[int, str] = {}
        self._stated = actual.cells("quant_scale"), actual.cells("quant_offset")
        for scope, rows in actual.rows_by_scope.items():
            model = actual.models.get(scope)
            names = (name for op in model.op_list for name in op.origins or (op.op,)) if model else ()
            original = originals.for_scope(scope, names) if originals else None
            self.scopes[scope] = float_names = FloatNames(facts, model, original)
            if float_names.is_quantised or model is None:
                self._name_counterparts(rows, float_names)

    def _name_counterparts(self, rows: list[int], float_names: FloatNames) -> None:
        actual = self.actual
        for row in rows:
            if not (float_names.is_quantised or role_of(actual.op[row])[0] or "uant" in actual.origin[row]):
                continue
            origin = self._origin(row)
            if origin and (found := float_names.counterpart(origin, held_tensor(actual, row))):
                self._counterparts[row], actual.wanted.names[row] = found, found.names
                self._origins[row], actual.no_origin[row] = origin, found.why_none

    def _origin(self, row: int) -> str:
        """The row's name in the quantised model."""
        actual = self.actual
        if actual.origin[row] or actual.no_origin[row] or actual.io[row] == "input":
            return self._origins.get(row, actual.origin[row])
        layer = self._facts.by_file_name.get(file_safe(actual.op[row])) if actual.file_safe[row] else None
        return f"{layer.name}:output:{actual.slot[row]}" if layer else actual.name[row]

    def needs(self, selection: Selection) -> Needs:
        """A guess is checked against the golden's next op."""
        return WHOLE_GOLDEN if any(found.guess for found in self._counterparts.values()) else Needs()

    def applies(self) -> bool:
        self._narrow = set(filter(_can_be_quantised, {form.dtype for form in self.actual.form}))
        self._dumped = set(map(file_safe, self.actual.op)) if self._counterparts else set()
        return bool(self._narrow or self._counterparts or self._facts.by_tensor)

    def review(self, pair: Pair) -> Pair:
        """A layer's dequantised output is the float layer's, unless the op after that was folded into it."""
        golden, other, found = self.golden, pair.golden_row, self._counterparts.get(pair.row)
        is_guessed = found and found.guess and file_safe(pair.name) == file_safe(found.guess)
        if not is_guessed or pair.row in self.actual.wanted.fixed:
            return pair
        after, model = other + 1, self.actual.model(pair.row)
        if (
            after < golden.size
            and golden.place[after] == golden.place[other]
            and golden.op[after] != golden.op[other]
            and golden.form[after].shape == golden.form[other].shape
            and not (model.knows(golden.op[after]) if model else file_safe(golden.op[after]) in self._dumped)
        ):
            doubt = f"its golden is {pair.name}, or {golden.tensor[after]} if that op was folded into the layer"
            return pair.refused(f"{doubt}. {REMEDY}", rivals=())
        return pair.noting("the quantiser is taken to have folded no op into this layer")

    def views(self, pairs: list[Pair]) -> Iterator[Pair]:
        """The rows that are to be dequantised, and those that should be and cannot."""
        golden = self.golden
        for pair in pairs:
            row, other, dtype = pair.row, pair.golden_row, self.actual.form[pair.row].dtype
            if other < 0 or not (dtype in self._narrow or self._facts.by_tensor):
                continue
            theirs = golden.form[other].dtype
            if _holds_codes_too(theirs, dtype):
                continue
            factors, why = self._given(row), ""
            if factors is None and dtype in self._narrow and theirs and dtype_of(theirs).kind == "float":
                # Under the quant op's own name, floats are the quantised model's codes, unless the user says not.
                is_code = file_safe(golden.origin[other] or golden.name[other]) == file_safe(self._origin(row))
                factors = self._implied(row, use_attributes=not is_code or bool(self._facts.by_layer))
                why = "" if factors else self._why_no_scale(row, is_code)
            if factors or why:
                yield pair._replace(actual=View(row, factors=factors, obstacle=why))

    def _sources(self, row: int) -> list[str]:
        tensor, model = held_tensor(self.actual, row), self.actual.model(row)
        return model.source(tensor) if model and tensor else [tensor]

    def _given(self, row: int) -> Factors | None:
        actual, by_tensor = self.actual, self._facts.by_tensor
        names = [actual.tensor[row], actual.name[row]]
        if actual.file_safe[row]:
            names.append(self._facts.tensors_by_file_name.get(file_safe(actual.name[row]), ""))
        if _can_be_quantised(actual.form[row].dtype):  # a Cast may have made floats of the same numbers
            names += [*self._sources(row), self._origin(row)]
        return self._first(row, by_tensor, names)

    def _first(self, row: int, given: dict[str, GivenFactors], names: list[str]) -> Factors | None:
        found = next((given[name] for name in names if name in given), None)
        return found and found.over(self.actual.tensor[row], self.actual.form[row].shape)

    def _implied(self, row: int, *, use_attributes: bool) -> Factors | None:
        actual, by_layer = self.actual, self._facts.by_layer
        scale, offset = (column[row] for column in self._stated)
        if scale is not None:
            return Factors(float(scale), float(offset or 0))
        if actual.form[row].dtype == "int32":
            return None
        float_names, tensor = self.scopes[actual.place[row].scope], held_tensor(actual, row)
        link = float_names.link(tensor)
        if (
            use_attributes
            and link
            and link.op.op_type == "AscendQuant"
            and (own := _attribute_factors(link.op.attributes))
        ):
            return own
        role, layer = float_names.role(split_tensor_name(self._origin(row))[0], link)
        layers = [layer] if role == "quant" else []
        # A record describes its layer's first input.
        if (actual.io[row], actual.slot[row]) == ("input", 0):
            layers += [*(actual.origins[row] if actual.origins[row] is not None else ()), actual.op[row]]
        for user in float_names.model.users(tensor) if float_names.model else ():
            layers += [*user.origins, user.op]
        return self._first(row, by_layer, layers)

    def _why_no_scale(self, row: int, is_code: bool) -> str:
        actual = self.actual
        float_names, dtype = self.scopes[actual.place[row].scope], actual.form[row].dtype
        if dtype == "int32":
            users = float_names.model.users(held_tensor(actual, row)) if float_names.model else ()
            if any(user.op_type == "AscendDequant" for user in users):
                return "it is an int32 sum with a scale for each channel. Its values are compared after the dequant op"
        elif dtype in ("int8", "int4") and (not is_code if row in self._counterparts else float_names.is_quantised):
            return (
                f"it is quantised to {dtype}, and its scale is unknown. "
                "Pass AMCT's record file, or a table of tensor, scale and offset, in quant="
            )
        elif dtype == "int8" and self._facts.by_layer and not float_names.model and row not in self._counterparts:
            return "a record describes a layer's input. Pass graph=, to find the layer that takes this int8 tensor in"
        return ""


def _can_be_quantised(dtype: str) -> bool:
    return bool(dtype) and (dtype in ("int16", "uint16", "int32") or (dtype != "bool" and dtype_of(dtype).bits <= 8))


def _holds_codes_too(golden: str, actual: str) -> bool:
    """Then dequantising the actual alone would make an error of two equal tensors."""
    if not _can_be_quantised(golden):
        return golden == "bool"
    if dtype_of(golden).kind == "float":
        return _can_be_quantised(actual) and dtype_of(actual).kind == "float"
    return golden == actual or dtype_of(golden).bits <= 8


def _attribute_factors(attributes: dict[str, object]) -> Factors | None:
    """AscendQuant multiplies by its `scale`, twice in `sqrt_mode`, and then adds `offset`.

    >>> _attribute_factors({"scale": 2.0, "offset": -128.0, "sqrt_mode": True})
    Factors(scale=0.25, offset=-128.0, many='')
    """
    scale, offset = attributes.get("scale"), attributes.get("offset") or 0
    if not (isinstance(scale, int | float) and isinstance(offset, int | float) and math.isfinite(scale + offset)):
        return None
    factor = scale * scale if attributes.get("sqrt_mode") else scale
    return Factors(1 / factor, float(offset)) if factor else None
