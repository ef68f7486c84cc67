"""`keep_float32`: the suspects, as the list that Ascend's compiler reads."""

import json
from numbers import Integral

import pandas as pd

from msacc_nb.analysis.headroom import headroom
from msacc_nb.containers.atomic import replacing
from msacc_nb.diagnosis.roles import SOURCE_TYPES
from msacc_nb.diagnosis.savings import savings
from msacc_nb.diagnosis.signals import is_broken
from msacc_nb.diagnosis.suspects import suspect_rows
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.text import PathLike
from msacc_nb.tables import is_among, numbers, split_tensor_name, words


def keep_float32(
    table: pd.DataFrame,
    path: PathLike | None = None,
    *,
    limit: int | None = None,
    option: str = "keep_dtype",
    at_risk: bool = False,
) -> str:
    """List the suspects for Ascend's compiler to keep in float32, under their names in the original model.

    Parameters
    ----------
    table
        From `replay` or `compare`, with the graph, so that a fused op is listed as the ops that it was made from.
    path
        Also write the list to this file.
    limit
        In place of the suspects, list up to this many ops, those that matter most: by `impact` after a replay, and
        otherwise by the error that each adds. One that adds none is never listed.
    option
        The `atc` option that will read it. ``"keep_dtype"`` takes an op's name on each line.
        ``"modify_mixlist"`` takes JSON, and keeps every op of the suspects' types.
    at_risk
        Add all the ops that `headroom` lists. Those that overflow in their own right, behind a suspect, always are.

    Returns
    -------
    The file's text.

    >>> from msacc_nb import compare
    >>> keep_float32(compare({"a": [1.0, 2.0], "b": [float("inf"), 1.0]}, {"a": [1.0, 2.0], "b": [9e4, 1.0]}))
    'b\\n'
    """
    if option not in ("keep_dtype", "modify_mixlist"):
        raise DumpError(f"option must be 'keep_dtype' or 'modify_mixlist', not {option!r}.")
    if limit is not None and not (isinstance(limit, Integral) and limit >= 0):
        raise DumpError(f"limit must be a whole number of 0 or more, not {limit!r}.")
    table = assessed(table)
    rows = suspect_rows(table) if limit is None else savings(table)[0].head(limit)
    if limit is None and "impact" in rows:
        rows = rows.sort_values("impact", ascending=False, kind="stable")
    overflowed = table[is_among(table, "dtype", "float16") & (numbers(table, "actual_inf") > 0) & is_broken(table)]
    tight = headroom(table) if at_risk else headroom(overflowed.head(None if limit is None else 0), within=1)
    rows = pd.concat([rows, table[table["tensor"].isin(tight["tensor"])]])
    # Data, weights and the inputs of a sound op compute nothing.
    rows = rows[is_among(rows, "io", "output") & ~is_among(rows, "op_type", *SOURCE_TYPES)]
    text = _names(rows) if option == "keep_dtype" else _types(rows)
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
    return text


def _names(rows: pd.DataFrame) -> str:
    names: list[str] = []
    for row in rows.to_dict("records"):
        origins, golden = row.get("origins"), row.get("golden_tensor")
        if pd.api.types.is_list_like(origins) and len(origins):
            names += list(origins)
        else:
            name = split_tensor_name(golden)[0] if isinstance(golden, str) else row["op"]
            names.append(name.removesuffix(f"#{row['run']}") if row.get("run") else name)
    unfit = [name for name in names if len(name.splitlines()) != 1 or name.startswith("OpType::")]
    if unfit:
        raise DumpError(f"The list has one name on each line, so it cannot hold {some(unfit)}. Rename the op.")
    return "".join(f"{name}\n" for name in dict.fromkeys(names))


def _types(rows: pd.DataFrame) -> str:
    types = words(rows, "op_type")
    if not all(types):
        raise DumpError("The mixed precision list needs op types, which this dump lacks. Pass graph= to compare().")
    return json.dumps({"black-list": {"to-add": list(dict.fromkeys(types))}}, indent=2) + "\n"
