"""GE's attribute values as Python's, and which attributes belong to the op and not to the compiler."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from msacc_nb.containers.ge_codes import ge_dtype, runtime_dtype
from msacc_nb.core.dtypes import dtype_name

MAX_NESTING = 16

_BOOKKEEPING = re.compile(
    r"""_.* | (INPUT|OUTPUT)_IS_VAR | OwnerGraph.* | LxFusion.* | T | Tidx | (Src|Dst)T | isCheckSupported
    | (tvm|tbe|ub|l1_fusion|l2_fusion|atomic|automic|fusion|continuous|aicpu|compile_info|ffts|lx)_.*
    | .*(_pattern|_kernelname|_para_size|_stream|_stream_list|_vector|_workspace|_atomic_node)
    | workspace.* | is_(first|last)_node | is_input_const | imply_type | core_type_value | pass_name | opKernelLib
    | funcName | kernelSo | topic_type | async_flag | customized_op_def | no_need_constant_folding | use_cudnn_on_gpu
    | support_dynamicshape | op_compile_strategy | op_slice_info | globalworkspace_.* | needCheckTf | NeedGenTask
    | .*_file_path | .*_src_format_int | judge_match_idx | op_unique_key | optionalInputMode | wspMode
    | support_fixpipe_ability | original_type | groupId | unknown_shape | dfx_options""",
    re.VERBOSE | re.DOTALL,
)


def attributes_of(holder: dict[str, Any], depth: int = 0) -> dict[str, Any]:
    if depth > MAX_NESTING:
        raise RecursionError
    return {str(entry["key"]): value_of(entry.get("value"), depth) for entry in holder.get("attr") or () if entry}


def value_of(value: dict[str, Any] | None, depth: int = 0) -> Any:
    """An AttrDef holds one field, named for its type. Opaque bytes and embedded graphs give None.

    >>> value_of({"f": "1e-05"}), value_of({"list": {"val_type": "VT_LIST_INT"}}), value_of({"dt": 1})
    (1e-05, [], 'float16')
    """
    for kind, content in (value or {}).items():
        if kind != "list":
            return _item(kind, content, depth)
        for item_kind, items in (content or {}).items():
            if item_kind == "s":  # by far the most common
                return list(map(str, items or ()))
            if item_kind not in ("val_type", "bt", "g"):
                return [_item(item_kind, item, depth) for item in items or ()]
        return []
    return None


def _item(kind: str, content: Any, depth: int) -> Any:
    if content is None:
        return None
    match kind:
        case "s":
            return str(content)
        case "i":
            return int(content)
        case "b":
            return content.lower() == "true" if isinstance(content, str) else bool(content)
        case "f":
            return shortest_float32(content)
        case "dt":
            return runtime_dtype(content) if isinstance(content, int) else dtype_name(str(content))
        case "t" | "td":
            description = (content.get("desc") or {}) if kind == "t" else content
            shape = [int(length) for length in (description.get("shape") or {}).get("dim") or ()]
            return {"dtype": described_dtype(description), "shape": shape}
        case "func" | "na":
            return attributes_of(content, depth + 1)
        case "list_list_int" | "list_list_float":
            letter = kind[len("list_list_")]
            rows = ((row or {}).get(f"list_{letter}") or () for row in content.get(f"list_list_{letter}") or ())
            return [[_item(letter, number, depth) for number in row] for row in rows]
    return None


def shortest_float32(number: float | str) -> float:
    """So that a float32 reads the same from every encoding.

    >>> shortest_float32(0.10000000149011612)
    0.1
    """
    with np.errstate(over="ignore"):
        return float(str(np.float32(float(number))))


def described_dtype(description: dict[str, Any]) -> str:
    dtype = description.get("dtype")
    if not dtype or dtype == "DT_UNDEFINED":
        return ""
    return ge_dtype(dtype) if isinstance(dtype, int) else _dtype_name(str(dtype))


_dtype_name = lru_cache(maxsize=256)(dtype_name)


@lru_cache(maxsize=4096)
def is_bookkeeping(name: str) -> bool:
    """
    >>> [is_bookkeeping(name) for name in ("strides", "tvm_blockdim", "conv1_kernelname", "_fe_imply_type")]
    [False, True, True, True]
    """
    return _BOOKKEEPING.fullmatch(name) is not None
