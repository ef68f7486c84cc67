"""Both sides of a comparison of every pass with the program before any."""

import os
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from msacc_nb.core.form import Form
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.common.folder import Selection, walk
from msacc_nb.readers.common.sheet import Sheet, read_sheet
from msacc_nb.readers.common.text import PathLike, column_key
from msacc_nb.readers.pypto.brief import RESULT_TYPE, Check, check_rows, is_brief_header, read_checks
from msacc_nb.readers.pypto.folders import BRIEF, FIRST_GRAPH, METADATA, Verification, find_verifications, index_in
from msacc_nb.readers.pypto.tensors import NO_FILE, fit_to_file, read_tensors
from msacc_nb.tables.names import tensor_name
from msacc_nb.tables.tensors import Tensor, tensor_table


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
