"""The brief CSV, with PyPTO's own verdict on each pass, and both sides of our comparison of those passes."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from msacc_nb.core import Form, Shape, window
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.folder import Selection, walk
from msacc_nb.readers.common.sheet import Sheet, read_sheet
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.readers.pypto.cells import Context, parse_dtype, parse_shape, parse_slot, prefixes, records, without_notes
from msacc_nb.readers.pypto.folders import BRIEF, FIRST_GRAPH, METADATA, Verification, find_verifications, index_in
from msacc_nb.readers.pypto.tensors import NO_FILE, fit_to_file, read_tensors
from msacc_nb.tables import Tensor, tensor_name, tensor_table

RESULT_TYPE = "PassResult"
"""The `op_type` of a row that stands for a pass's output."""

_SPELLINGS = {
    "function": ("verifyType", "PATH_FUNC:func_magicname"),
    "loop": ("loopInfo", "LOOP_INFO"),
    "flag": ("ioflag", "IO_FLAG"),
    "dtype": ("outputDtype", ":datatype"),
    "shape": ("outputValidShape", ":validshape"),
    "whole_shape": ("outputShape", ":shape"),
    "file": ("outputTensor", "B>FILENAME"),
    "golden_file": ("goldenTensor", "A>FILENAME"),
    "result": ("verifyResult", "AB>RESULT"),
}
_CHECKED_FILE = re.compile(r"(?:tensor_graph|tensor~.*~([^~]*))~([0-9]+)~[0-9]+\.data")
_CHECK_KEY = re.compile(r"(.*)_(pass_[0-9]+_.+)")
_RESULTS = {"PASS": "pass", "FAIL": "fail", "FAILED": "fail", "EXCEPTION": "exception", "SKIP": "skip"}


class Check(NamedTuple):
    """One row: an output after a pass, against the same output before any. The first graph's is against the user's."""

    pass_name: str
    context: Context
    op: str
    slot: int
    run: int
    form: Form | None
    whole_shape: Shape | None
    """0.2 checks only a first corner of this once a function that is called for several tiles writes it."""
    path: str | None
    golden_path: str | None
    result: str
    """"pass", "fail", "exception" or "skip"."""

    @property
    def gap(self) -> str:
        """What the check left out."""
        if self.form is None or self.whole_shape in (None, self.form.shape):
            return ""
        return f"PyPTO checked only the first {list(self.form.disk_shape)} of {list(self.whole_shape or ())}"

    def golden_form(self) -> Form | None:
        """The golden's file can be whole where the result's is only a corner."""
        if self.form and self.gap and self.golden_path:
            whole = self.form._replace(shape=self.whole_shape)
            with suppress(OSError, ValueError):
                if os.path.getsize(self.golden_path) == whole.byte_count:
                    return window(whole, [0] * len(whole.disk_shape), self.form.disk_shape)[0]
        return self.form


def is_brief_header(keys: set[str]) -> bool:
    return {"passname", "verifyresult"} <= keys or {"bphasename", "abresult"} <= keys


def check_rows(sheet: Sheet) -> Sheet:
    """A row for each check. 0.1 lists its checks among the ops, and gives their pass, loop and output only in names."""
    sheet = without_notes(sheet)
    if "opCode" not in sheet:
        return sheet
    rows = [["passName", "verifyType", "loopInfo", "ioflag", *sheet.header]]  # a name's first column is the one read
    loops: dict[str, str] = {}
    for cells, row in zip(sheet.rows, records(sheet, _SPELLINGS), strict=True):
        if row["pass"]:
            loops[row["pass"]] = row["loop"]
            continue
        key, file = _CHECK_KEY.fullmatch(row["function"]), _CHECKED_FILE.fullmatch(row["file"])
        function, name = key.groups() if key else ("", row["function"])
        loop, slot = file.groups("") if file else ("", "")
        rows.append([name, function, loops.get(name, loop), slot, *cells])
    return Sheet(sheet.path, rows)


def read_checks(sheet: Sheet) -> list[Check]:
    rows = list(records(sheet, _SPELLINGS))
    # The first graph is checked once, at its end, whichever function and loop its row names.
    contexts = [
        Context("", "") if row["pass"] == FIRST_GRAPH else Context(row["function"], row["loop"]) for row in rows
    ]
    prefix_of = prefixes(contexts)
    folder = os.path.dirname(os.path.abspath(os.path.expanduser(sheet.path)))
    runs: Counter[tuple[str, int]] = Counter()
    checks = []
    for row, context in zip(rows, contexts, strict=True):
        if row["result"].upper() not in _RESULTS:
            column = next(name for name in _SPELLINGS["result"] if name in sheet)
            raise sheet.bad_cell(column, row["result"], "PASS or FAILED")
        name, shape = os.path.basename(row["pass"]), parse_shape(row["shape"])
        op, slot = prefix_of[context] + name, parse_slot(row["flag"])
        form = Form(parse_dtype(row["dtype"]), shape) if shape is not None and row["dtype"] else None
        path, golden_path = (
            os.path.join(folder, name, os.path.basename(row[key])) if row[key] else None
            for key in ("file", "golden_file")
        )
        whole_shape, result = parse_shape(row["whole_shape"]), _RESULTS[row["result"].upper()]
        checks.append(Check(name, context, op, slot, runs[op, slot], form, whole_shape, path, golden_path, result))
        runs[op, slot] += 1
    return checks


def read_brief(path: str) -> Sheet:
    return read_sheet(path, lambda row: is_brief_header(set(map(column_key, row))), "PyPTO's result columns")


def read_passes(path: PathLike) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tensor tables: each pass's op outputs and results, and what they should equal."""
    metadata = _only_verification(os.path.abspath(os.path.expanduser(path)))
    brief = index_in(os.path.dirname(metadata), BRIEF)
    checks = read_checks(check_rows(read_brief(brief))) if brief else []
    checked = {path for check in checks for path in (check.path, check.golden_path) if path}
    tensors = list(read_tensors(Verification(metadata), Selection(), checked))
    actual = [tensor for tensor in tensors if tensor.scope != FIRST_GRAPH]
    golden = [replace(tensor, scope="") for tensor in tensors if tensor.scope == FIRST_GRAPH]
    for result, reference in _results(checks, actual):
        actual.append(result)
        golden.append(reference)
    if not (actual and golden):
        raise DumpError(f"{metadata} lists no pass to compare with {FIRST_GRAPH}. Check pass_verify_pass_filter.")
    return tensor_table(actual), tensor_table(golden)


def _only_verification(path: str) -> str:
    folders = (folder for folder in walk(path, Selection()) if not isinstance(folder, DumpError))
    found = [verification.metadata for folder in folders for verification in find_verifications(folder)]
    if len(found) > 1:
        raise DumpError(f"{path} holds {len(found)} verifications: {some(map(os.path.dirname, found))}. Pass one.")
    if not found:
        raise DumpError(
            f"{path} holds no tensors saved by PyPTO: there is no {METADATA[0]}. "
            f"Run with enable_pass_verify and pass_verify_save_tensor, or open {BRIEF[0]} alone with read_result()."
        )
    return found[0]


def _results(checks: list[Check], tensors: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """A pass's results follow its ops, and are fed by the last copies of their function."""
    ends = {tensor.scope: tensor.when for tensor in tensors}
    checked_whole = {check.op for check in checks if check.golden_path} - {check.op for check in checks if check.gap}
    writers: dict[str, list[str]] = {}
    for tensor in tensors:
        if tensor.extra and tensor.extra.get("is_result"):
            result_op = "".join(tensor.op.rpartition("/")[:2]) + tensor.scope
            writers.setdefault(result_op, []).append(tensor_name(tensor.op, "output", tensor.slot))
            # The copies stand for the result only where PyPTO's own check has a gap.
            tensor.extra = {**tensor.extra, "is_result": result_op not in checked_whole}
    when: tuple[int, ...] = (0,)
    for number, check in enumerate(checks):
        when = ends.get(check.pass_name, when)
        result = _saved(check, check.path, check.form, (*when, number))
        result.note = check.gap
        columns = {"upstream": writers.get(check.op, []), "pypto_result": check.result, "is_result": True}
        result.extra = {**(result.extra or {}), **columns}
        yield result, _saved(check, check.golden_path, check.golden_form(), result.when)


def _saved(check: Check, path: str | None, form: Form | None, when: tuple[int, ...]) -> Tensor:
    tensor = Tensor(check.op, "output", check.slot, form, None, 0, when, RESULT_TYPE, check.pass_name)
    if form and check.path and not path:
        tensor.extra = {"excuse": "PyPTO 0.1 does not save what it compared this result with"}
    elif not (form and path):
        tensor.error = "PyPTO saved no result for this pass. See the log in its verify folder."
    elif 0 in form.disk_shape:
        tensor.extra = {"excuse": NO_FILE}
    else:
        tensor.path = path
        if form.strides is None:  # a corner's file has been measured already
            fit_to_file(tensor, [form])
    return tensor
