"""What the pickle of a `torch.save` file holds: each tensor as a view of a storage, and whatever else is there."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

from msacc_nb.containers.pickles import Construction
from msacc_nb.core import DTYPES, Form, check_shape, dtype_name, row_major_strides

MAX_REPEATED_ELEMENTS = 1 << 28
"""How far an expanded view may outgrow the values that its file holds."""
MAX_DEPTH = 100

_STORAGE_TYPES = {
    "Char": "int8",
    "Byte": "uint8",
    "Untyped": "uint8",
    "Short": "int16",
    "Int": "int32",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_PLAIN_VALUES = {"Size", "device", "dtype", "scalar", "encode", "bytes", "slice", "complex"}
"""What builds a value that is as little a tensor as a Python number is."""
_ARRAYS = ("numpy.core.multiarray._reconstruct", "numpy._core.multiarray._reconstruct", "._frombuffer")
_MODULE_PARTS = ("_parameters", "_buffers", "_modules")
_UNTILED_NPU_FORMATS = (0, 1, 2, 27, 30)  # NCHW, NHWC, ND, NDHWC, NCDHW

KeyPath = tuple[str | int, ...]
"""The way to an item: a number is a position in a list or tuple."""


class StorageView(NamedTuple):
    storage: str
    form: Form
    start: int
    stop: int
    """The bytes of the storage that it spans."""


class Refusal(NamedTuple):
    why: str
    is_tensor: bool


def contents(root: Any, budget: int) -> list[tuple[KeyPath, StorageView | Refusal]]:
    """Raise ValueError if there are over `budget` items to visit, as in a list that contains itself."""
    return list(_Walk(budget).below(root, ()))


def storage_dtype(storage_type: Any) -> str:
    spelling = storage_type.dotted.rpartition(".")[2].removesuffix("Storage")
    return _STORAGE_TYPES.get(spelling) or dtype_name(spelling)


class _Walk:
    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._open: set[Construction] = set()
        self._barren: set[Construction] = set()

    def below(self, item: Any, keys: KeyPath, depth: int = 0) -> Iterator[tuple[KeyPath, StorageView | Refusal]]:
        if isinstance(item, dict | list | tuple):
            self._budget -= len(item)
            if self._budget < 0 or depth > MAX_DEPTH:
                raise ValueError("its contents nest too deeply")
            for key, child in item.items() if isinstance(item, dict) else enumerate(item):
                is_within_module = key in _MODULE_PARTS and bool(self._open)  # so that names are the state dict's
                yield from self.below(child, keys if is_within_module else (*keys, key), depth + 1)
        elif (
            not isinstance(item, Construction)
            or item.function.rpartition(".")[2] in _PLAIN_VALUES
            or item in self._open
        ):
            return
        elif _is_tensor(item.function):
            yield keys, _view_or_refusal(item)
        else:
            yield from self._in_object(item, keys, depth)

    def _in_object(self, call: Construction, keys: KeyPath, depth: int) -> list[tuple[KeyPath, StorageView | Refusal]]:
        """Its items, attributes or arguments: a Hugging Face output has the same tensors as all three."""
        self._open.add(call)
        arguments: Any = call.arguments
        if arguments and isinstance(arguments[0], tuple | list | dict) and not any(arguments[1:]):
            arguments = arguments[0]  # it is built from its items, as torch.return_types are
        found: list[tuple[KeyPath, StorageView | Refusal]] = []
        for part in () if call in self._barren else (call.items, call.state, arguments):
            known = {entry for _, entry in found}
            found += [(way, entry) for way, entry in self.below(part, keys, depth + 1) if entry not in known]
        self._open.remove(call)
        if not found:
            self._barren.add(call)
        if found or self._open or call.function.endswith((".set", ".frozenset")):
            return found
        return [(keys, Refusal(f"its pickle calls {call.function[:80]}, which is no tensor and is never run", False))]


def _is_tensor(function: str) -> bool:
    is_rebuilt = function.startswith(("torch.", "torch_npu.")) and "._rebuild_" in function
    return is_rebuilt or function.endswith(("HiFloat8Tensor._make_in_reduce_ex", *_ARRAYS))


def _view_or_refusal(call: Construction) -> StorageView | Refusal:
    try:
        return _view(call)
    except ValueError as error:
        return Refusal(str(error), True)
    except LookupError, AttributeError, TypeError, RecursionError:
        return Refusal("its pickle is damaged", True)


def _view(call: Construction) -> StorageView:
    function, arguments = call.function.rpartition(".")[2], call.arguments
    if function in ("_rebuild_parameter", "_rebuild_parameter_with_state", "_rebuild_device_tensor_from_cpu_tensor"):
        return _view(arguments[0])
    if function in ("_rebuild_from_type", "_rebuild_from_type_v2"):  # a subclass, or a tensor with attributes
        return _view(Construction(arguments[0].dotted, arguments[2]))
    if function == "_make_in_reduce_ex":
        codes = _view(arguments[0])
        if codes.form.disk_type.bits != 8:
            raise ValueError(f"its HiFloat8 codes are {codes.form.dtype}")
        return codes._replace(form=codes.form._replace(dtype="hifloat8"))
    if call.function.endswith(_ARRAYS):
        raise ValueError("it is a NumPy array inside the pickle; convert it with torch.from_numpy first")
    if function not in ("_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_npu_tensor"):
        raise ValueError(f"its pickle calls {call.function[:80]}, which is no plain tensor and is never run")
    # torch_npu saves a plain copy, and its last argument is only the format to go back to. 3.0.rc3 saved the format.
    if function == "_rebuild_npu_tensor" and len(arguments) == 5:
        if arguments[1] not in _UNTILED_NPU_FORMATS:
            raise ValueError("it is in a private NPU format; call .cpu() first")
        arguments = (arguments[0], *arguments[2:])
    (_, storage_type, key, *_), start, shape, strides = arguments[:4]
    dtype = dtype_name(arguments[6].dotted) if function.endswith("v3") else storage_dtype(storage_type)
    if isinstance(flags := arguments[-1], dict) and (flags.get("conj") or flags.get("neg")):
        raise ValueError("it is a lazily conjugated or negated view; call resolve_conj() and resolve_neg() first")
    if not isinstance(key, str) or any(type(number) is not int or number < 0 for number in (start, *shape, *strides)):
        raise ValueError("its offset, shape or strides are damaged")
    if len(strides) != len(shape):
        raise ValueError("its strides do not fit its shape")
    if dtype == "float4_e2m1fn_x2":
        dtype, start, (shape, strides) = "float4_e2m1fn", 2 * start, _unpacked(shape or (1,), strides or (1,))
    elif dtype not in DTYPES or DTYPES[dtype].bits < 8:
        raise ValueError(f"its dtype {dtype[:80]} is not supported")
    form = _strided(dtype, tuple(shape), tuple(strides))
    skipped = form.disk_type.byte_count(start)
    return StorageView(key, form, skipped, skipped + form.byte_count)


def _unpacked(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[list[int], list[int]]:
    """torch counts bytes of two values, which lie along the axis whose bytes are neighbours."""
    packed = max((axis for axis, step in enumerate(strides) if step == 1), default=None)
    if packed is None:
        raise ValueError("no axis of its pairs of float4 values is contiguous; call contiguous() first")
    return (
        [2 * length if axis == packed else length for axis, length in enumerate(shape)],
        [step if axis == packed else 2 * step for axis, step in enumerate(strides)],
    )


def _strided(dtype: str, shape: tuple[int, ...], strides: tuple[int, ...]) -> Form:
    check_shape(shape)
    plain = row_major_strides(shape)
    # The stride of an axis of one element is arbitrary.
    strides = tuple(step if length > 1 else usual for length, step, usual in zip(shape, strides, plain, strict=True))
    form = Form(dtype, shape, strides=None if strides == plain or 0 in shape else strides)
    if prod(shape) > max(2 * form.byte_count, MAX_REPEATED_ELEMENTS):
        raise ValueError(f"it repeats {form.byte_count:,} bytes into {prod(shape):,} elements, above the limit of 2^28")
    return form
