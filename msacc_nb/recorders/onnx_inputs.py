"""An ONNX model's inputs, from arrays or files, checked against what the model declares."""

import os
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import onnx

from msacc_nb.errors import DumpError, some
from msacc_nb.measuring.loading import load_tensor
from msacc_nb.readers.common.strays import RAW_SUFFIXES
from msacc_nb.readers.dump import read_dump
from msacc_nb.readers.plain.raw import read_raw


def input_arrays(graph: Any, inputs: Any) -> dict[str, np.ndarray]:
    """By name, in the model's types. An input that has an initializer may be left out."""
    declared = {value.name: value.type.tensor_type for value in graph.input}
    defaults = {tensor.name for tensor in graph.initializer}
    required = [name for name in declared if name not in defaults]
    if not isinstance(inputs, Mapping):
        arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(arrays) != len(required):
            raise DumpError(f"The model's inputs are {some(required, 12)}, but {len(arrays)} were given. Pass a dict.")
        inputs = dict(zip(required, arrays, strict=True))
    if not set(required) <= set(inputs) <= set(declared):
        raise DumpError(f"The model's inputs are {some(required, 12)}, but {some(inputs, 12)} were given.")
    return {name: _converted(name, inputs[name], kind) for name, kind in declared.items() if name in inputs}


def _converted(name: str, value: Any, kind: Any) -> np.ndarray:
    if not kind.elem_type:
        raise DumpError(f"The input {name!r} is not a tensor. Only models whose inputs are tensors can be recorded.")
    lengths = [axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in kind.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
    is_file = isinstance(value, str | os.PathLike) and dtype.kind != "O"
    array = _read(os.fspath(value), name, dtype, lengths) if is_file else np.asarray(value)
    fits = len(lengths) == array.ndim and all(
        isinstance(due, str) or due == length for due, length in zip(lengths, array.shape, strict=True)
    )
    if kind.HasField("shape") and not fits:
        raise DumpError(f"The input {name!r} must have the shape {lengths}, not {list(array.shape)}.")
    with np.errstate(over="ignore", invalid="ignore"):  # an input that overflows is itself a finding
        converted = array.astype(dtype, copy=False)
    if dtype.kind in "iub" and not np.array_equal(converted, array):
        raise DumpError(f"The input {name!r} must be {dtype}, which cannot hold the {array.dtype} values given.")
    return converted


def _read(path: str, name: str, dtype: np.dtype, lengths: list[Any]) -> np.ndarray:
    """Raw bytes, as Ascend's tools take an input, have the model's type and shape."""
    if not path.lower().endswith(RAW_SUFFIXES):
        if len(rows := read_dump(path)) != 1:
            raise DumpError(f"{path} holds {len(rows)} tensors. Save the input {name!r} in a file of its own.")
        return load_tensor(rows)
    flat = load_tensor(read_raw(path, dtype))
    known = [length for length in lengths if isinstance(length, int)]
    if len(lengths) - len(known) > 1 or flat.size % prod(known) or (lengths == known and flat.size != prod(known)):
        raise DumpError(
            f"{path} has {flat.size:,} values of {dtype}, which do not settle the shape {lengths} of the input "
            f"{name!r}. Save it as .npy."
        )
    return flat.reshape([length if isinstance(length, int) else -1 for length in lengths])
