"""A verification folder's files as tensors, with a pass as their scope, whether or not its metadata names them."""

import os
import re
from collections.abc import Collection, Iterator
from math import prod
from typing import Any

from msacc_nb.core import Form, LayoutError, window
from msacc_nb.errors import explain, some
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.pypto.cells import Context, prefixes
from msacc_nb.readers.pypto.folders import Verification, pass_folders
from msacc_nb.readers.pypto.identity import Identity, identify, is_writer, shared_leaves
from msacc_nb.readers.pypto.metadata import OpOutput, read_metadata
from msacc_nb.tables import Tensor, natural_key, passed_over

NO_FILE = "PyPTO writes no file for an empty tensor"

_NO_PARTNER = "passes split, merge and remove tensors, and the other pass has none that is known to hold these values"
_SCRATCH = "this is the op's scratch space, which nothing reads"
_PACKED = "PyPTO saves a 4-bit tensor as if each value took a byte, so its file is not this tile"
_ALIAS_RULE = "as the same part of the same buffer"
_FUNCTION_INPUT = re.compile(r"tensor_Incast_[0-9]+\.data")
_RESULT = re.compile(r"(tensor|tensor_graph|usergolden)~.*\.data")
_TIME = re.compile(r"~([0-9]{16})\.data$")


def read_tensors(verification: Verification, selection: Selection, checked: Collection[str] = ()) -> Iterator[Tensor]:
    """Each op output, and each other file but the `checked` paths, which the caller reads."""
    metadata, only_pass, only_file = verification
    outputs = read_metadata(metadata)
    # A row that is cut short has part of a function's name, which must not pass for a second function.
    prefix_of = prefixes([output.context for output in outputs if output.file])
    passes: dict[str, dict[Context, list[OpOutput]]] = {}
    for output in outputs:
        if only_pass in (None, output.pass_name):
            passes.setdefault(output.pass_name, {}).setdefault(output.context, []).append(output)
    position = 0
    ends: dict[str, int] = {}
    for name, contexts in passes.items():
        shared = shared_leaves([output for group in contexts.values() for output in group])
        for context, group in contexts.items():
            by_file = {output.file: output for output in group}
            for output, identity in zip(group, identify(group, prefix_of.get(context, ""), shared), strict=True):
                position += not output.slot
                if only_file in (None, output.file) and selection.has_op(identity.op):
                    source = by_file.get(output.inputs[0]) if output.inputs else None
                    yield _tensor(output, source, identity, metadata, position)
        ends[name] = position
    for tensor in read_unlisted(verification, outputs, checked):
        # A pass's rows stay together, since the order of the passes is read from them.
        position += tensor.scope not in ends
        tensor.when = (ends.setdefault(tensor.scope, position), 0)
        if selection.has_op(tensor.op):
            yield tensor


def _tensor(output: OpOutput, source: OpOutput | None, identity: Identity, metadata: str, position: int) -> Tensor:
    extra: dict[str, Any] = {
        "upstream": identity.upstream,
        "alias": identity.alias,
        "alias_rule": _ALIAS_RULE,
        "excuse": _SCRATCH if identity.is_scratch else _NO_PARTNER,
        "caveat": _SCRATCH if identity.is_scratch else None,
        "tile_start": identity.start,
        "label": output.symbol or None,
        "buffer": int(output.buffer) if output.buffer.isdecimal() and len(output.buffer) < 18 else None,
        "is_result": identity.is_final,
    }
    tensor = Tensor(identity.op, "output", output.slot, None, None, 0, (position,), output.opcode, output.pass_name)
    tensor.extra = extra
    if output.shape is None or not (output.dtype and output.file):
        tensor.error = f"{metadata} has a damaged row, with no shape, type or file. Copy it again if it was cut short."
        return tensor
    tensor.form = Form(output.dtype, output.shape)
    if 0 in output.shape:
        extra["excuse"] = NO_FILE
        return tensor
    tensor.path = os.path.join(os.path.dirname(metadata), output.pass_name, output.file)
    # Later versions give a copy the file of its whole buffer, whatever shape its row states.
    whole = [Form(output.dtype, output.buffer_shape)] if is_writer(output) and output.buffer_shape else []
    fit_to_file(tensor, [tensor.form, *whole])
    is_readable = tensor.path and not tensor.error
    if is_writer(output) and is_readable and output.copy_start is not None and output.input_shape is not None:
        origin = output.start if output.start and tensor.form.shape == output.shape else [0] * len(output.copy_start)
        start = [int(first - base) for first, base in zip(output.copy_start, origin, strict=False)]
        try:
            # The rest of the file is other copies' work, done or not.
            tensor.form, tensor.offset = window(tensor.form, start, output.input_shape)
        except LayoutError:
            _use_source(tensor, output.dtype, source)
    return tensor


def _use_source(copy: Tensor, dtype: str, source: OpOutput | None) -> None:
    """Inside a called function, 0.2 saves the first corner of a copy's buffer, wherever the copy wrote."""
    if source and source.dtype == dtype and source.shape and 0 not in source.shape and not is_writer(source):
        copy.path = os.path.join(os.path.dirname(copy.path or ""), source.file)
        fit_to_file(copy, [Form(dtype, source.shape)])
        copy.note = "the copy's own file does not hold the part that it wrote, so its input's was read"
    else:
        copy.path, copy.extra = None, {**(copy.extra or {}), "excuse": "its file does not hold the part that it wrote"}


def fit_to_file(tensor: Tensor, forms: list[Form]) -> None:
    """Give the tensor the first form that fills its file, or an error."""
    try:
        size = os.path.getsize(tensor.path or "")
    except (OSError, ValueError) as error:
        tensor.error = explain(tensor.path, error)
        return
    tensor.form = next((form for form in forms if form.byte_count == size), forms[0])
    if tensor.form.byte_count == size:
        return
    if tensor.form.disk_type.bits == 4 and size in (prod(form.disk_shape) for form in forms):
        tensor.path, tensor.extra = None, {**(tensor.extra or {}), "excuse": _PACKED}
    else:
        tensor.error = (
            f"{tensor.path} has {size:,} bytes, but {tensor.form.describe()} takes {tensor.form.byte_count:,}. "
            "Copy it again, or repeat the verification."
        )


def read_unlisted(verification: Verification, outputs: list[OpOutput], checked: Collection[str]) -> Iterator[Tensor]:
    """Each file that is harmless is passed over, and the rest of a pass gets one error."""
    metadata, only_pass, only_file = verification
    listed = {(output.pass_name, output.file) for output in outputs}
    listed_passes = {name for name, _ in listed}
    began = next(filter(None, (_time(output.file) for output in outputs)), 0)
    for name in sorted(pass_folders(os.path.dirname(metadata)), key=natural_key):
        if only_pass not in (None, name):
            continue
        folder = os.path.join(os.path.dirname(metadata), name)
        try:
            files = [file for file in os.listdir(folder) if file.endswith(".data") and not file.startswith(".")]
        except OSError as error:
            yield _lost(name, explain(folder, error))
            continue
        excuses = {
            file: _excuse(file, began)
            for file in sorted(files)
            if (name, file) not in listed and only_file in (None, file)
        }
        is_stale = any(0 < _time(file) < began for file in files)
        if excuses and outputs and name not in listed_passes and not is_stale:
            excuses = dict.fromkeys(excuses, "")  # a pass that stopped at its first op leaves only inputs
        for file, excuse in excuses.items():
            if excuse and os.path.join(folder, file) not in checked:
                yield passed_over(file, excuse, name)
        if lost := [file for file, excuse in excuses.items() if not excuse]:
            remedy = "Copy it again if it was cut short, or see the log beside it."
            yield _lost(name, f"{metadata} does not list {len(lost):,} of the files of {name}: {some(lost)}. {remedy}")


def _lost(pass_name: str, error: str) -> Tensor:
    return Tensor("unlisted files", "output", 0, None, scope=pass_name, error=error)


def _time(file: str) -> int:
    match = _TIME.search(file)
    return int(match[1]) if match else 0


def _excuse(file: str, began: int) -> str:
    if 0 < _time(file) < began:  # later versions reuse the folder under pass_verify_save_tensor_dir
        return "left from an earlier run into this folder"
    if _FUNCTION_INPUT.fullmatch(file):
        return "a function's input, which each call overwrites"
    return "a result or its reference, which compare_passes() reads" if _RESULT.fullmatch(file) else ""
