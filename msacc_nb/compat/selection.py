"""The parts of a dump that msaccucmp's flags choose: some ops, one op, or each model's last step."""

import glob
import os
import re
from argparse import Namespace

import pandas as pd

from msacc_nb.tables.columns import texts
from msacc_nb.tables.names import file_safe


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


def is_batch(options: Namespace) -> bool:
    return bool(options.fusion_rule_file) and os.path.isdir(os.path.expanduser(options.fusion_rule_file))
