"""GE's ModelDef, from protobuf text or bytes to the dicts that its JSON form holds."""

import re
from functools import lru_cache
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from msacc_nb.containers.ge_codes import GE_DTYPES
from msacc_nb.containers.protos import message_classes

# Only what is used. In particular, a constant's data is passed over.
_MESSAGES = {
    "ModelDef": "1 name bytes; 7 graph GraphDef*; 11 attr Entry*",
    "GraphDef": "1 name bytes; 6 op OpDef*",
    "OpDef": """1 name bytes; 2 type bytes; 5 input bytes*; 10 attr Entry*; 21 id int64;
        34 output_desc Description*; 35 subgraph_name bytes*""",
    "Description": "2 dtype DataType; 3 shape ShapeDef; 4 layout bytes; 5 attr Entry*",
    "ShapeDef": "1 dim int64*",
    "TensorDef": "1 desc Description",
    "Entry": "1 key bytes; 2 value AttrDef",
    "AttrDef": """1 list ListValue; 2 s bytes; 3 i int64; 4 f float; 5 b bool; 10 func NamedAttrs; 11 td Description;
        12 t TensorDef; 14 list_list_int IntLists; 15 dt int64; 16 list_list_float FloatLists""",
    "ListValue": """2 s bytes*; 3 i int64*; 4 f float*; 5 b bool*; 8 td Description*; 9 t TensorDef*;
        11 na NamedAttrs*; 12 dt int64*""",
    "NamedAttrs": "1 name bytes; 2 attr Entry*",
    "IntLists": "1 list_list_i IntList*",
    "IntList": "1 list_i int64*",
    "FloatLists": "1 list_list_f FloatList*",
    "FloatList": "1 list_f float*",
}
_DTYPE = re.compile(r"\bdtype:\s*(DT_[A-Z0-9_]{1,32})\b")


@lru_cache(maxsize=8)
def _model_class(newer_dtypes: tuple[str, ...] = ()) -> Any:
    dtypes = GE_DTYPES | dict(enumerate(newer_dtypes, 1000))
    return message_classes("ge", _MESSAGES, {"DataType": dtypes})["ModelDef"]


def model_from_text(text: str) -> dict[str, Any]:
    """Raise ValueError if it is damaged.

    >>> model_from_text('graph { op { name: "a" output_desc { dtype: DT_NEW size: 4 } } }')
    {'graph': [{'op': [{'name': 'a', 'output_desc': [{'dtype': 'DT_NEW'}]}]}]}
    """
    model = _model_class(tuple(sorted(set(_DTYPE.findall(text)) - set(GE_DTYPES.values()))))()
    try:
        return _as_dict(text_format.Parse(text, model, allow_unknown_field=True))
    except (text_format.ParseError, DeprecationWarning) as error:  # a bad escape, where warnings are errors
        raise ValueError(str(error)[:200]) from None


def model_from_bytes(data: bytes) -> dict[str, Any]:
    """Raise ValueError if it is damaged."""
    try:
        return _as_dict(_model_class().FromString(data))
    except DecodeError:
        raise ValueError("its graph is not protobuf") from None


def _as_dict(message: Message) -> dict[str, Any]:
    """As atc writes it. The library's own JSON would have names in base64."""
    return {
        field.name: field.enum_type.values_by_number[value].name if field.enum_type else _plain(value)
        for field, value in message.ListFields()
    }


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float):
        return value
    return _as_dict(value) if isinstance(value, Message) else [_plain(item) for item in value]
