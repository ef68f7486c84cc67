"""Protobuf message classes from a compact table of fields, so that no generated code is kept."""

from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto


def message_classes(
    package: str, messages: Mapping[str, str], enums: Mapping[str, Mapping[int, str]] | None = None
) -> dict[str, Any]:
    """Each message is "NUMBER NAME TYPE; ...", with `*` after a repeated type.

    The syntax is proto2, in which a string that is not UTF-8 does not spoil its whole message.

    >>> point = message_classes("demo", {"Point": "1 x int32; 2 tags string*"})["Point"]
    >>> point.FromString(b"\\x08\\x07").x
    7
    """
    enums = enums or {}
    file = descriptor_pb2.FileDescriptorProto(name=f"{package}.proto", package=package, syntax="proto2")
    for name, values in enums.items():
        enum = file.enum_type.add(name=name)
        for value, label in values.items():
            enum.value.add(name=label, number=value)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for spec in fields.split(";"):
            number, field_name, kind = spec.split()
            field = message.field.add(name=field_name, number=int(number))
            field.label = _Field.LABEL_REPEATED if kind.endswith("*") else _Field.LABEL_OPTIONAL
            kind = kind.rstrip("*")
            if kind in messages or kind in enums:
                field.type = _Field.TYPE_MESSAGE if kind in messages else _Field.TYPE_ENUM
                field.type_name = f".{package}.{kind}"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
                if field.label == _Field.LABEL_REPEATED and kind not in ("string", "bytes"):
                    field.options.packed = True  # as proto3 writes them; parsers take either
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"{package}.{name}")) for name in messages}
