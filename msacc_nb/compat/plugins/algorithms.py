"""The metric columns that -alg, -a, -c and -max ask for."""

import re
from argparse import Namespace
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from msacc_nb.compat.files.result import metric_cells
from msacc_nb.compat.plugins.loading import AlgorithmParameter, ShapeType, find_plugins, load_function
from msacc_nb.errors import DumpError, joined, some
from msacc_nb.measuring.loading import logical_shape, pair_slabs
from msacc_nb.pipeline.comparison import metrics
from msacc_nb.readers.msaccucmp.words import ALGORITHMS, NOT_COMPUTED
from msacc_nb.tables import Basis, Row
from msacc_nb.writers.console import complain

_NUMBERED = {str(number): name for number, name in enumerate(ALGORITHMS)}


class Algorithms:
    def __init__(self, options: Namespace) -> None:
        custom = find_plugins(options.custom_script_path, "algorithm", "alg_")
        self._titles = _titles(",".join(options.algorithm), [*ALGORITHMS, *custom])
        self._plugins = {title: load_function(custom[title], "compare") for title in self._titles if title in custom}
        self._settings = _settings(options.algorithm_options)
        self._limit: int = options.max_cmp_size

    def cells(self, table: pd.DataFrame) -> tuple[dict[str, list[str]], list[str]]:
        """Each column's cells, and the table's reasons with those that the metrics add."""
        custom = {title: [NOT_COMPUTED] * len(table) for title in self._plugins}
        reasons = [[reason] for reason in table["reason"].tolist()]
        is_cut = (table["elements"] > (self._limit or np.inf)).to_numpy()
        shortened = {}
        for position in np.flatnonzero((table["basis"] == Basis.VALUES).to_numpy() & (is_cut | bool(self._plugins))):
            row = table.iloc[position]
            try:
                actual, golden = self._flat_pair(row)
            except DumpError as error:
                reasons[position].append(str(error))
                continue
            if is_cut[position]:
                shortened[table.index[position]] = metrics(actual, golden)
            for title, function in self._plugins.items():
                custom[title][position], reason = self._call(title, function, row, actual, golden)
                reasons[position].append(reason)
        if shortened:
            figures, table = pd.DataFrame(shortened).T, table.copy()
            table.loc[figures.index, figures.columns] = figures
        columns = {title: custom[title] if title in custom else metric_cells(table, title) for title in self._titles}
        return columns, [joined(*parts) for parts in reasons]

    def _flat_pair(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        parts, count = [], 0
        for part in pair_slabs(row):
            parts.append(part)
            count += part[0].size
            if 0 < self._limit <= count:
                break
        actual, golden = (np.concatenate(side)[: self._limit or None] for side in zip(*parts, strict=True))
        return actual, golden

    def _call(
        self, title: str, function: Callable[..., Any], row: Row, actual: np.ndarray, golden: np.ndarray
    ) -> tuple[str, str]:
        """A plug-in gets float32 copies, as from msaccucmp, and costs one cell if it fails."""
        given = {
            "my_output_dump_file": row["path"],
            "ground_truth_dump_file": row["golden_path"],
            "shape_type": ShapeType.Scalar if prod(logical_shape(row)) == 1 else ShapeType.Tensor,
        }
        dtype = np.complex64 if actual.dtype.kind == "c" else np.float32
        try:
            with np.errstate(all="ignore"):
                arguments = AlgorithmParameter(**self._settings.get(title, {}) | given)
                cell, reason = function(actual.astype(dtype), golden.astype(dtype), arguments)
            if not (isinstance(cell, str) and isinstance(reason, str)):
                raise TypeError("it must return two strings: the cell and a reason")
        except Exception as error:
            return NOT_COMPUTED, f"Failed to execute 'compare' in '{title}'. {error}"
        return cell, reason


def _titles(text: str, known: list[str]) -> list[str]:
    words = [word for word in re.split(r"[,\s]+", text) if word]
    names = [name for word in words for name in (known if word.lower() == "all" else [_NUMBERED.get(word, word)])]
    unknown = [name for name in names if name not in known]
    if len(unknown) == len(names):
        raise DumpError(f"-alg {text} names no metric. Choose from 0 to 9, or {', '.join(dict.fromkeys(known))}.")
    if unknown:
        complain(f"There is no metric {some(unknown)}, so it is left out. A plug-in needs -c.")
    return [name for name in dict.fromkeys(names) if name in known]


def _settings(text: str) -> dict[str, dict[str, str]]:
    """
    >>> _settings("Mine:a=1, b=x;0:c=2")
    {'Mine': {'a': '1', 'b': 'x'}, 'CosineSimilarity': {'c': '2'}}
    """
    settings: dict[str, dict[str, str]] = {}
    for part in filter(str.strip, text.split(";")):
        name, colon, listed = map(str.strip, part.partition(":"))
        pairs = [tuple(map(str.strip, pair.partition("="))) for pair in listed.split(",") if pair.strip()]
        if not (name and colon and all(map(all, pairs))):
            raise DumpError(f"-a {part!r} is not of the form NAME:key=value,key=value.")
        settings.setdefault(_NUMBERED.get(name, name), {}).update((key, value) for key, _, value in pairs)
    return settings
