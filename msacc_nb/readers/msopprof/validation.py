"""Check a kernel case file by the rules of msopprof's launcher, leaving aside the files that it names."""

import json
import re
from collections import Counter
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from msacc_nb.core import DTYPES, Shape
from msacc_nb.errors import DumpError

MAX_CASE_BYTES = 10 << 20

_MAX_PARAMETER_BYTES = 30 << 30
_MODES = ("onboard", "ca", "pv")
_MAGICS = tuple(f"RT_DEV_BINARY_MAGIC_ELF{suffix}" for suffix in ("", "_AIVEC", "_AICUBE"))
_TYPES = (
    *("bool", "bfloat16", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_SIZE_KEYS = {"tiling": "tiling_data_size", "workspace": "user_workspace_size", "fftsAddr": "data_size"}
_KINDS = ("input", "output", *_SIZE_KEYS)
_OPTIONAL: dict[str, tuple[type, Any]] = {
    "blockdim": (int, 1),
    "device_id": (int, 0),
    "tiling_key": (int, None),
    "output_data_path": (str, "./msopt_test_result"),
    "simulator_dump_path": (str, "./model"),
}
_REQUIRED = ("test_cases", "kernel_path", "kernel_name", "magic", "mode")
_JSON_TYPES = {str: "a string", int: "an integer", list: "an array"}
_NAME = re.compile(r"[A-Za-z0-9_]{1,255}")
_CONTROL = re.compile(r"[\0\n\r\t\v\f\b\x7f]")


class Parameter(NamedTuple):
    case: str
    slot: int
    """Its place among the kernel's arguments."""
    param_type: str
    name: str = ""
    dtype: str | None = None
    shape: Shape | None = None
    size: int | None = None
    """In bytes; None for an input that is left out."""
    path: str | None = None
    """As the launcher would spell it."""


@dataclass
class CaseFile:
    path: str
    settings: dict[str, Any] = field(default_factory=dict)
    """The top-level keys, with defaults filled in."""
    parameters: list[Parameter] = field(default_factory=list)
    surprises: list[str] = field(default_factory=list)
    """What the launcher would do without a word."""


class _Invalid(Exception):
    pass


def validate(document: Any, path: str) -> CaseFile:
    """Raise DumpError, which is a ValueError, for the first thing that the launcher would refuse."""
    file = CaseFile(path)
    try:
        _read_settings(document, file)
        for number, case in enumerate(document["test_cases"], 1):
            _read_case(case, number, file)
    except _Invalid as fault:
        raise DumpError(f"{path} is no valid kernel case: {fault}. Correct it; the launcher refuses it too.") from None
    outputs = Counter(parameter.path for parameter in file.parameters if parameter.param_type == "output")
    file.surprises += [f"{count} outputs share the file {path}" for path, count in outputs.items() if count > 1]
    return file


def _read_settings(document: Any, file: CaseFile) -> None:
    if not _get(document, "test_cases", list, "the file"):
        raise _Invalid("test_cases is empty")
    settings = file.settings = {key: _get(document, key, str, "the file") for key in _REQUIRED[1:]}
    for key, (kind, default) in _OPTIONAL.items():
        value = document.get(key)
        least = 0 if key == "tiling_key" else -(1 << 63)
        fits = type(value) is kind and (kind is str or least <= document[key] < least + (1 << 64))
        settings[key] = value if fits else default
        if key in document and not fits:
            due = "an unsigned 64-bit integer" if key == "tiling_key" else _JSON_TYPES[kind]
            outcome = "ignores it" if default is None else f"uses {default}"
            file.surprises.append(f"{key} is {_show(value)}, which is not {due}, so the launcher {outcome}")
    spellings = {key.replace("_", ""): key for key in _OPTIONAL if key not in document}
    for key in document:
        if meant := spellings.get(key.replace("_", "").strip().lower()):
            file.surprises.append(f"the launcher ignores the key {key}, which should be spelt {meant}")
    _check_choice("mode", settings["mode"], _MODES)
    _check_choice("magic", settings["magic"], _MAGICS)
    _check_path("kernel_path", settings["kernel_path"])
    _check_path("output_data_path", settings["output_data_path"])
    for key, least in (("blockdim", 1), ("device_id", 0)):
        if not least <= settings[key] < 1 << 31:
            raise _Invalid(f"{key} is {settings[key]}, but must be from {least} to 2^31 - 1")
    _check_name("kernel_name", settings["kernel_name"])


def _read_case(case: Any, number: int, file: CaseFile) -> None:
    name = _get(case, "case_name", str, f"case {number}")
    _check_name("case_name", name)
    parameters: list[Parameter] = []
    for position, entry in enumerate(_get(case, "param_desc", list, f"case {name}"), 1):
        where = f"entry {position} of case {name}"
        kind = _get(entry, "param_type", str, where)
        if kind in _KINDS:
            parameters.append(_read_entry(entry, Parameter(name, len(parameters), kind), where, file))
        else:
            file.surprises.append(f"{where} has the unknown param_type {_show(kind)}, so the launcher drops it")
    if not parameters:
        raise _Invalid(f"param_desc of case {name} has no entry whose param_type is one of {', '.join(_KINDS)}")
    file.parameters += parameters


def _read_entry(entry: dict[str, Any], parameter: Parameter, where: str, file: CaseFile) -> Parameter:
    kind = parameter.param_type
    if kind in _SIZE_KEYS:
        size = _get(entry, _SIZE_KEYS[kind], int, where)
        _check_size(f"{_SIZE_KEYS[kind]} of {where} is {size}", size)
        path = _get_path(entry, "tiling_data_path", where) if kind == "tiling" else None
        return parameter._replace(size=size, path=path)
    name = _get(entry, "name", str, where)
    _check_name(f"name of {where}", name)
    where = f"{kind} {name} of case {parameter.case}"
    if kind == "input" and entry.get("data_path") == "null":
        return parameter._replace(name=name)
    dtype, shape = _get(entry, "type", str, where), _get(entry, "shape", list, where)
    _check_choice(f"type of {where}", dtype, _TYPES)
    if not all(type(length) is int and length > 0 for length in shape):
        raise _Invalid(f"shape of {where} is {_show(shape)}, but must hold integers above 0")
    # Forty lengths above 1 are past the limit already, and multiplying a million would take minutes.
    size = DTYPES[dtype].byte_count(prod([length for length in shape if length > 1][:40]))
    _check_size(f"{where} has shape {_show(shape)}, which takes {min(size, 1 << 128)} bytes", size)
    if kind == "input":
        path = _get_path(entry, "data_path", where)
    else:
        path = f"{file.settings['output_data_path']}/{parameter.case}/{name}.bin"
    return parameter._replace(name=name, dtype=dtype, shape=tuple(shape), size=size, path=path)


def _get(owner: Any, key: str, kind: type, where: str) -> Any:
    if not isinstance(owner, dict) or key not in owner:
        raise _Invalid(f"{where} has no {key}")
    if type(owner[key]) is not kind:
        raise _Invalid(f"{key} of {where} is {_show(owner[key])}, but must be {_JSON_TYPES[kind]}")
    return owner[key]


def _get_path(entry: dict[str, Any], key: str, where: str) -> str:
    path = _get(entry, key, str, where)
    _check_path(f"{key} of {where}", path)
    return path


def _check_path(what: str, path: str) -> None:
    if len(path) > 2048 or max(map(len, path.split("/"))) > 255 or _CONTROL.search(path):
        raise _Invalid(
            f"{what} is {_show(path)}, but a path has at most 2,048 characters, 255 a part, and no control character"
        )


def _check_choice(what: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise _Invalid(f"{what} is {_show(value)}, but must be one of {', '.join(choices)}")


def _check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise _Invalid(f"{what} is {_show(name)}, but must be 1 to 255 ASCII letters, digits and underscores")


def _check_size(statement: str, size: int) -> None:
    if not 0 < size <= _MAX_PARAMETER_BYTES:
        raise _Invalid(f"{statement}, but a parameter's size must be from 1 byte to 30 GiB")


def _show(value: Any) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False)
    except RecursionError:
        return "deeply nested"
    return text if len(text) <= 300 else f"{text[:300]}..."
