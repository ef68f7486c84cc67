"""`write_reproducer`: one op's tensors, in a folder to send to its vendor."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd

from msacc_nb.analysis.lookup import rows_beside, rows_named
from msacc_nb.containers.atomic import refuse_inside
from msacc_nb.containers.npy import write_parts
from msacc_nb.core import Shape
from msacc_nb.diagnosis.arguments import parse_attributes
from msacc_nb.diagnosis.suspects import suspect_rows
from msacc_nb.diagnosis.verdicts import assessed
from msacc_nb.errors import DumpError
from msacc_nb.measuring.loading import Window, in_numpy_type, load_pair, load_tensor, logical_shape, slab_windows
from msacc_nb.readers.common.text import PathLike
from msacc_nb.tables import Edges, Status, Verdict, as_shape, has, is_among

_DESCRIBED = ("tensor", "label", "dtype", "layout", "golden_tensor", "golden_dtype", "value", "golden_value", "verdict")
_FIGURES = ("rel_l2_error", "max_abs_error", "cosine", "nonfinite_mismatches", "quant_scale", "quant_offset")
_README = """\
One operator whose output differs from its reference.

op.json   the operator, its attributes, the finding, and each tensor's dtype, layout and error
actual/   its inputs and outputs on the device
golden/   the same tensors from the reference run

Load a tensor with numpy.load. Each is in its logical shape, without tiling or padding. A dtype that NumPy lacks, such
as bfloat16, is widened without loss; op.json names the real one.
"""


def write_reproducer(table: pd.DataFrame, folder: PathLike, op: str | None = None) -> Path:
    """Write one op's inputs, outputs, goldens and attributes to a new folder, to send to a vendor.

    The folder holds `.npy` files, `op.json` and a README, and names no path of this machine.

    Parameters
    ----------
    table
        From `compare`. If inputs were not dumped, the graph says which outputs they were.
    folder
        It must be new or empty.
    op
        An op's name or a tensor's. By default, the top suspect. Of several steps, the top suspect's or the first.
    """
    table = assessed(table)
    named = table if op is None else rows_named(table, op)
    chosen = suspect_rows(named) if has(named, Verdict.SUSPECT).any() else named.head(0 if op is None else 1)
    if chosen.empty:
        raise DumpError("This run has no suspect. Pass op= to write an op of your choice.")
    subject = chosen.iloc[0]
    tensors, source = _operands(table, subject)
    target = Path(folder).expanduser().absolute()
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise DumpError(f"{target} already holds files. Pass a new folder.")
    paths = (row.get(name) for row in tensors.values() for name in ("path", "golden_path"))
    refuse_inside(
        target, {Path(path).parent for path in paths if isinstance(path, str) and Path(path).is_file()}, "A reproducer"
    )
    draft = target.with_name(f".{uuid4().hex}")
    try:
        for side in ("actual", "golden"):
            (draft / side).mkdir(parents=True)
        record = {
            **_known(subject, ("op", "op_type", "step", "rank", "kind", "evidence")),
            "original_ops": list(origins) if pd.api.types.is_list_like(origins := subject.get("origins")) else [],
            "attributes": parse_attributes(str(subject.get("op_attributes"))) or {},
            "golden_attributes": parse_attributes(str(subject.get("golden_op_attributes"))) or {},
            "inputs_from": source,
            "tensors": {name: _write_pair(draft, name, row) for name, row in tensors.items()},
        }
        if not any((draft / "actual").iterdir()):
            raise DumpError(f"{subject['op']} has no values to write. Dump its tensors, not only their statistics.")
        (draft / "op.json").write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        (draft / "README.txt").write_text(_README, encoding="utf-8")
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return target


def _operands(table: pd.DataFrame, subject: pd.Series) -> tuple[dict[str, pd.Series], str]:
    """The op's rows by file name, and how its inputs are known."""
    table = rows_beside(table, subject)
    own = table[is_among(table, "op", subject["op"]) & is_among(table, "run", subject["run"])].sort_values("slot")
    tensors = {f"{row['io']}_{row['slot']}": row for _, row in own.iterrows() if row["status"] != Status.MISSING}
    if is_among(own, "io", "input").any():
        return dict(sorted(tensors.items(), key=lambda item: item[1]["io"])), "the dump"
    found = [table[is_among(table, "tensor", name)] for name in subject["upstream"]]
    inputs = {f"input_{slot}": rows.iloc[0] for slot, rows in enumerate(found) if len(rows)}
    source = {
        Edges.GRAPH: "the outputs that feed it in the graph; weights were not dumped",
        Edges.BRIDGED: "the nearest dumped outputs; the ops between were not dumped",
    }.get(subject["edges"], "a guess: the outputs of the op that ran before it")
    return inputs | tensors, source


def _write_pair(folder: Path, name: str, row: pd.Series) -> dict[str, Any]:
    shape = as_shape(row["shape"])
    if isinstance(row["path"], str) and shape is not None and row["status"] != Status.ERROR:
        _write_array(folder / "actual" / f"{name}.npy", shape, lambda window: load_tensor(row, window=window))
        if row["status"] == Status.COMPARED and isinstance(row["golden_path"], str):
            path = folder / "golden" / f"{name}.npy"
            _write_array(path, logical_shape(row), lambda window: load_pair(row, window=window)[1])
    return {**_known(row, (*_DESCRIBED, *_FIGURES)), "shape": shape}


def _write_array(path: Path, shape: Shape, read: Callable[[Window], np.ndarray]) -> None:
    """A piece at a time, so that memory does not grow with the tensor."""
    with path.open("wb") as file:
        write_parts(file, shape, (in_numpy_type(read(window)) for window in slab_windows(shape)))


def _known(row: pd.Series, names: tuple[str, ...]) -> dict[str, Any]:
    """The cells that have a value, as JSON can hold them."""
    cells = {name: row[name] for name in names if name in row and pd.notna(row[name]) and row[name] != ""}
    cells = {name: cell.item() if isinstance(cell, np.generic) else cell for name, cell in cells.items()}
    return {name: str(cell) if cell in (np.inf, -np.inf) else cell for name, cell in cells.items()}
