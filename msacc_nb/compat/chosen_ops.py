"""The ops that msaccucmp's flags choose and its files list: from -f and -q, narrowed by -r, -s or -op."""

import glob
import os
import re
from argparse import Namespace

import pandas as pd

from msacc_nb.compat.files.result import Groups, fused_groups
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.graphs.load import suffix_of
from msacc_nb.readers.graphs.models import Models
from msacc_nb.tables import Status, file_safe, split_tensor_name, texts
from msacc_nb.writers.console import complain


class ChosenOps:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        quantised = [path for path in options.quant_fusion_rule_file or () if suffix_of(path) == ".json"]
        source = options.fusion_rule_file or quantised[:1]
        self.models = Models(source) if source else None
        chained = Models(quantised).all if options.fusion_rule_file else []
        self._float_ops = {op.op: op.origins for model in chained for op in model.op_list if op.origins}
        self.is_narrowed = bool(options.range or options.select)

    def groups(self, rows: pd.DataFrame) -> Groups:
        """The fused groups of the model that these rows, all of one scope, come from."""
        if self.models is None:
            return {}
        if len(self.models.all) == 1:
            model = self.models.all[0]
        elif rows.empty or not (found := self.models.for_scope(rows["scope"].iloc[0], texts(rows["op"]))):
            return {}
        else:
            model = found
        ops = model.op_list
        groups = fused_groups(ops)
        if self._float_ops:  # the origins are ops of the quantised model, which have origins of their own
            for members in groups.values():
                members[:] = [op._replace(origins=self._in_float_model(op.origins)) for op in members]
        if not self.is_narrowed:
            return groups
        ids = self._chosen_ids({op.id for op in ops})
        return {number: members for number, members in groups.items() if any(op.id in ids for op in members)}

    def producers(self, names: list[str]) -> list[str]:
        """The ops that feed these. They are compared too, or an op would be blamed for the error that it inherits."""
        models = self.models.all if self.models else []
        found = (model.find(name, True) or model.find(name, False) for model in models for name in names)
        return list(dict.fromkeys(split_tensor_name(tensor)[0] for op in found if op for tensor in op.inputs))

    def narrowed(self, table: pd.DataFrame, *, with_producers: bool = False) -> pd.DataFrame:
        """The rows of the chosen ops, and of the goldens that those stand for."""
        if not self.is_narrowed or table.empty:
            return table
        kept = []
        for _, rows in table.groupby("scope"):
            ops = [op for members in self.groups(rows).values() for op in members]
            is_missing = rows["status"] == Status.MISSING if "status" in rows else pd.Series(False, rows.index)
            names = [op.op for op in ops]
            kept += of_ops(rows[~is_missing], names + self.producers(names) * with_producers).index.tolist()
            kept += of_ops(rows[is_missing], [name for op in ops for name in op.origins or [op.op]]).index.tolist()
        return table.loc[sorted(kept)]

    def _in_float_model(self, origins: list[str]) -> list[str]:
        return list(dict.fromkeys(name for origin in origins for name in self._float_ops.get(origin, [origin])))

    def _chosen_ids(self, ids: set[int]) -> set[int]:
        last = max(ids)
        if self._options.range:
            start, end, step = self._options.range
            end = last if end == -1 else end
            if not start <= end <= last:
                raise DumpError(f"-r {start},{end},{step} does not fit the graph, whose ids run from 0 to {last}.")
            return {number for number in ids if number in range(start, end, step)} | {end}
        chosen = set(self._options.select)
        if unknown := sorted(chosen - ids):
            message = f"The graph has no op with id {some(unknown)}. Its ids run from 0 to {last}."
            if chosen.isdisjoint(ids):
                raise DumpError(message)
            complain(message)
            self._options.select = chosen & ids  # so that it is said once
        return chosen


def of_ops(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """The rows of these ops, whether they are spelt as in the graph or as in a file name."""
    spellings = set(map(file_safe, names))
    return table[pd.Series([file_safe(op) in spellings for op in texts(table["op"])], table.index, bool)]


def name_pattern(op: str) -> str:
    """A pattern for `op=` that finds the op, also by the spelling in its file's name."""
    return re.sub(r"[_./\\ ]", "?", glob.escape(op))


def last_steps(tensors: pd.DataFrame) -> pd.DataFrame:
    steps = tensors["step"].fillna(-1)
    return tensors[steps == steps.groupby([tensors["scope"], tensors["rank"].fillna(-1)]).transform("max")]


def has_several_models(options: Namespace) -> bool:
    return bool(options.fusion_rule_file) and os.path.isdir(os.path.expanduser(options.fusion_rule_file))
