"""Both sides of a comparison of every pass with the program before any."""

import os
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.readers.folder import Selection, walk
from msacc_nb.readers.pypto.brief import RESULT_TYPE, Check, is_brief_header, read_checks
from msacc_nb.readers.pypto.folders import BRIEF, FIRST_GRAPH, Verification, find_verifications, index_in
from msacc_nb.readers.pypto.tensors import fit_to_file, read_tensors
from msacc_nb.readers.results.sheet import Sheet, read_sheet
from msacc_nb.readers.text import PathLike, column_key
from msacc_nb.tables.names import tensor_name
from msacc_nb.tables.tensors import Tensor, tensor_table


def read_brief(path: str) -> Sheet:
    return read_sheet(path, lambda row: is_brief_header(set(map(column_key, row))), "PyPTO's result columns")


def read_passes(path: PathLike) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tensor tables: each pass's op outputs and results, and what they should equal."""
    metadata = _only_verification(os.path.abspath(os.path.expanduser(path)))
    tensors = list(read_tensors(Verification(metadata), Selection()))
    actual = [tensor for tensor in tensors if tensor.scope != FIRST_GRAPH]
    golden = [replace(tensor, scope="") for tensor in tensors if tensor.scope == FIRST_GRAPH]
    brief = index_in(os.path.dirname(metadata), BRIEF)
    for result, reference in _results(read_checks(read_brief(brief)) if brief else [], actual):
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
            f"{path} holds no tensors saved by PyPTO. Run with enable_pass_verify and pass_verify_save_tensor, "
            f"or open {BRIEF[0]} alone with read_result()."
        )
    return found[0]


def _results(checks: list[Check], tensors: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """A pass's outputs follow its ops, and are fed by the last copies of their function."""
    ends = {tensor.scope: tensor.when for tensor in tensors}
    writers: dict[str, list[str]] = {}
    for tensor in tensors:
        if tensor.extra and tensor.extra["is_result"]:
            prefix = "".join(tensor.op.rpartition("/")[:2])
            writers.setdefault(prefix + tensor.scope, []).append(tensor_name(tensor.op, "output", tensor.slot))
    when: tuple[int, ...] = (0,)
    for number, check in enumerate(checks):
        when = ends.get(check.pass_name, when)
        result = Tensor(check.op, "output", check.slot, None, when=(*when, number), op_type=RESULT_TYPE)
        result.scope, reference = check.pass_name, replace(result, scope=check.pass_name)
        result.extra = {"upstream": writers.get(check.op, []), "pypto_result": check.result}
        for tensor, path in ((result, check.path), (reference, check.golden_path)):
            if check.form and 0 in check.form.disk_shape:
                tensor.form, tensor.extra = check.form, {**(tensor.extra or {}), "excuse": "the tensor is empty"}
            elif check.form and path:
                tensor.path = path
                fit_to_file(tensor, [check.form])
            else:
                tensor.error = "PyPTO saved no result for this pass. See the log in its verify folder."
        yield result, reference
