"""GE's attributes: their values as Python's, their compressed form, and which belong to the op and not the compiler."""

import re
from functools import lru_cache
from typing import Any

import numpy as np

from msacc_nb.containers.ge_codes import ge_dtype, runtime_dtype
from msacc_nb.core import dtype_name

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
_TABLES = ("attr_name_enum", "attr_value_enum", "attrs_use_string_value")
_MARK = "\0"
_BASE = 127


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


def expanded_graphs(models: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The GraphDefs of these ModelDefs, with their attributes spelt out in place."""
    graphs = []
    tables: dict[str, Any] = {}
    for model in models:
        entries = [entry for entry in model.get("attr") or () if entry and entry.get("key") in _TABLES]
        tables = attributes_of({"attr": entries}) or tables  # a sub-model may rely on the root's
        found = model.get("graph")
        for graph in [found] if isinstance(found, dict) else found if isinstance(found, list) else []:
            graphs.append(graph)
            for op in (graph.get("op") or ()) if tables else ():
                for holder in (op, *(op.get("output_desc") or ())):
                    for entry in holder.get("attr") or ():
                        _expand(entry, tables)
    return graphs


def _expand(entry: dict[str, Any], tables: dict[str, Any]) -> None:
    if not entry["key"].startswith(_MARK):
        return
    names, texts, holds_text = (tables.get(name, ()) for name in _TABLES)
    # The digits come least significant first, each one above its value.
    number = sum((ord(digit) - 1) * _BASE**place for place, digit in enumerate(entry["key"][1:6]))
    entry["key"], value = names[number], entry.get("value") or {}
    if holds_text[number] and "i" in value:
        entry["value"] = {"s": texts[int(value["i"])]}
    elif holds_text[number] and "list" in value:
        entry["value"] = {"list": {"s": [texts[int(code)] for code in (value["list"] or {}).get("i") or ()]}}
