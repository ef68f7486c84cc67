"""What a rank's `graphs` and `execution_order` folders know about the ops of one graph."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import orjson

from msacc_nb.core import dtype_name
from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import read_json, read_rows
from msacc_nb.readers.mindspore.ir import Kernel, read_kernels
from msacc_nb.readers.mindspore.names import split_number
from msacc_nb.tables import file_safe, grouped


class OpIdentity(NamedTuple):
    """Which op a name in the files stands for."""

    op: str
    is_known: bool
    """`op` is the graph's name, not the files' spelling."""
    note: str = ""
    alias: str = ""
    """Its place among the ops of its scope and type, which outlasts a shift of their numbers."""


class RankGraph:
    """Either file may be absent, and then it says nothing."""

    def __init__(self, root: str, number: int | None) -> None:
        ir = os.path.join(root, "graphs", f"ms_output_trace_code_graph_{number}.ir")
        order = os.path.join(root, "execution_order", f"ms_execution_order_graph_{number}.csv")
        kernels = read_kernels(ir) if root and os.path.isfile(ir) else []
        listed = _read_order(order) if root and os.path.isfile(order) else []
        self.number = number or 0
        self.sample_size = _sample_size(root) if root else None
        self.kernels = {kernel.op.op: kernel for kernel in kernels}
        self.positions = {op: position for position, op in enumerate(dict.fromkeys(listed or self.kernels))}
        self.writers = {tensor: kernel.op.op for kernel in kernels for tensor in kernel.updates}
        self._names = list(dict.fromkeys([*self.kernels, *listed]))
        self._spelt: dict[str, list[str]] = {}
        for op in self._names:
            for spelling in {file_safe(op), file_safe(op.rpartition("/")[2])}:
                self._spelt.setdefault(spelling, []).append(op)
        self._families = _families(self._names)
        self._columns: dict[str, dict[str, str]] = {}

    def identify(self, output_dtypes: Mapping[str, str]) -> dict[str, OpIdentity]:
        """For each name in a folder's files, given its first output's dtype or ""."""
        found = {name: self._by_spelling(name) for name in output_dtypes}
        for stem, names in _families(output_dtypes).items():
            is_complete = all(found[name].is_known for name in names)
            for name, op in self._by_rank(names, self._families.get(stem, []), output_dtypes, is_complete):
                note = f"the files' {name} was taken as {op}, by the order of the -opN numbers in its scope"
                found[name] = OpIdentity(op, True, "" if file_safe(name) == file_safe(op) else note)
        aliases = {
            op: f"{stem}/{position} of {len(ops)}"
            for stem, ops in _families({*self._names, *(identity.op for identity in found.values())}).items()
            for position, op in enumerate(ops)
        }
        return {name: identity._replace(alias=aliases.get(identity.op, "")) for name, identity in found.items()}

    def _by_spelling(self, name: str) -> OpIdentity:
        ops = self._spelt.get(file_safe(name), [])
        return OpIdentity(ops[0], True) if len(ops) == 1 else OpIdentity(name, "/" in name)

    def _by_rank(
        self, names: list[str], ops: list[str], dtypes: Mapping[str, str], is_complete: bool
    ) -> Iterable[tuple[str, str]]:
        """Pair one family's names in the files with its ops, or give nothing if the counts or dtypes say otherwise."""
        wanted = [dtype_name(dtypes[name]) for name in names]
        if len(ops) != len(names) and not is_complete:  # some were not dumped: perhaps those of other dtypes
            kinds = set(wanted)
            ops = [op for op in ops if self._dtype(op) in kinds]
        if len(ops) != len(names):
            return ()
        agree = all(
            mine == theirs or not (mine and theirs) for mine, theirs in zip(wanted, map(self._dtype, ops), strict=True)
        )
        return zip(names, ops, strict=True) if agree else ()

    def _dtype(self, op: str) -> str:
        outputs = self.kernels[op].op.outputs if op in self.kernels else []
        return outputs[0].dtype if outputs else ""

    def columns(self, kernel: Kernel) -> dict[str, str]:
        """Those that all tensors of one op share."""
        op = kernel.op
        if op.op not in self._columns:
            attributes = {} if op.op_type == "Parameter" else op.attributes
            text = orjson.dumps(attributes, option=orjson.OPT_SORT_KEYS).decode() if attributes else ""
            self._columns[op.op] = {"op_attributes": text, "source": kernel.source}
            if op.op_type == "Parameter" and not op.attributes["is_weight"]:
                self._columns[op.op]["label"] = "input"
        return self._columns[op.op]


def _families(names: Iterable[str]) -> dict[str, list[str]]:
    """The ops of each scope and type, by their -opN."""
    numbered = sorted(
        (number, name, stem) for name in names for stem, number in [split_number(name)] if number is not None
    )
    return grouped((file_safe(stem), name) for _, name, stem in numbered)


def _sample_size(root: str) -> int | None:
    """How many values of each tensor the run kept, if its settings say that it did not keep all."""
    with suppress(DumpError, LookupError, TypeError):
        settings = read_json(os.path.join(root, ".dump_metadata", "data_dump.json"))["e2e_dump_settings"]
        if settings["sample_mode"]:
            return settings.get("sample_num", 100)
    return None


def _read_order(path: str) -> list[str]:
    def is_header(row: Sequence[str]) -> bool:
        return row[0].lower().startswith("nodeexecutionorder") and not any(sign in row[0] for sign in ";\t|")

    return [row[0] for row in read_rows(path, is_header, "NodeExecutionOrder-FullNameWithScope")[1:]]
