"""The brief CSV, which has PyPTO's own verdict on each output of each pass."""

import os
import re
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from msacc_nb.core.form import Form, Shape
from msacc_nb.core.window import window
from msacc_nb.readers.common.sheet import Sheet
from msacc_nb.readers.pypto.cells import Context, parse_dtype, parse_shape, parse_slot, prefixes, records, without_notes
from msacc_nb.readers.pypto.folders import FIRST_GRAPH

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
