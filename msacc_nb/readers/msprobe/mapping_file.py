"""msprobe's mapping files. Nothing in one says which of the four kinds it is, but each has a form of its own."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import PathLike, read_text
from msacc_nb.readers.msprobe.names import parse_call, parse_leaf, slot_of

_MAX_BYTES = 64 << 20
_MAX_DEPTH = 8
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
"""It builds only text, lists and dicts, so a tag runs nothing, and a layer called `0` or `on` keeps its name."""
_NONE = ("N/A", "", "null", "~")
_LISTS = ("args", "output", "outputs", "parameters", "parameters_grad")
"""msprobe's manual says `ms_outputs`, and its code reads `ms_output`."""
_FORMS = (
    "Write `name: golden's name` lines, a block of them for each class, or a list of `ms_api` and `pt_api` entries."
)


class ApiEntry(NamedTuple):
    golden: str
    slots: dict[str, dict[int, int]]
    """For `input` and `output`, if the entry lists them."""


@dataclass
class MappingFile:
    path: PathLike
    tensors: dict[str, str] = field(default_factory=dict)
    """data_mapping, under this package's names. An empty golden says that there is none."""
    calls: dict[str, str] = field(default_factory=dict)
    """What msprobe writes when it has applied a layer_mapping."""
    cells: dict[str, str] = field(default_factory=dict)
    """cell_mapping: a module's path and class, or any part of them."""
    layers: dict[str, dict[str, str]] = field(default_factory=dict)
    """layer_mapping: for each class, the names of what lies inside it."""
    apis: dict[str, ApiEntry] = field(default_factory=dict)
    """api_mapping."""


def read_mapping_yaml(path: PathLike) -> MappingFile:
    content, found = _load(path), MappingFile(path)
    if isinstance(content, list) or "ms_api" in content or "pt_api" in content:
        for number, entry in enumerate(content if isinstance(content, list) else [content], 1):
            found.apis |= _api_entry(entry, f"{path}, entry {number},")
        return found
    for name, golden in content.items():
        if isinstance(golden, dict) and all(isinstance(inner, str) for inner in golden.values()):
            inside = {child: other.partition("(")[0] for child, other in golden.items()}
            found.layers["TopLayer" if name == "Cell" else name] = inside
        elif not isinstance(golden, str):
            raise DumpError(f"{path} gives {name} neither a name nor a block of names. {_FORMS}")
        elif tensor := _tensor(name):
            if golden not in _NONE and not _tensor(golden):
                raise DumpError(
                    f"{path} pairs the tensor {name} with {golden}, which is no tensor's name. Complete it."
                )
            found.tensors[tensor] = _tensor(golden)
        elif parse_call(name).family:
            found.calls[name] = "" if golden in _NONE else golden
        elif golden:  # else it is a class with nothing under it
            found.cells[name] = golden
    return found


def _load(path: PathLike) -> dict[str, Any] | list[Any]:
    text, depth = read_text(path, _MAX_BYTES), 0
    try:
        for event in yaml.parse(text, _LOADER):  # the loader recurses, in C
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise DumpError(f"{path} nests too deeply to be a mapping. {_FORMS}")
        content = yaml.load(text, _LOADER)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise DumpError(f"{path} is not valid YAML ({problem}). Repair it, and indent with spaces.") from None
    if not (content and isinstance(content, dict | list)):
        raise DumpError(f"{path} holds no mapping. {_FORMS}")
    return content


def _tensor(name: str) -> str:
    """
    >>> _tensor("Cell.fc.Dense.forward.0.parameters.weight"), _tensor("fc.Dense")
    ('Cell.fc.Dense.forward.0:input:100', '')
    """
    leaf = parse_leaf(name.removesuffix(".npy").removesuffix(".pt"))
    is_call = leaf and not leaf.group and leaf.call.endswith("parameters_grad") and leaf.key.isdecimal()
    return f"{leaf.call}:{leaf.io}:{slot_of(leaf.key)}" if leaf and not is_call else ""


def _api_entry(entry: Any, where: str) -> dict[str, ApiEntry]:
    if not (
        isinstance(entry, dict) and all(entry.get(key) and isinstance(entry[key], str) for key in ("ms_api", "pt_api"))
    ):
        raise DumpError(f"{where} needs `ms_api` and `pt_api`, each a name such as Functional.abs.")
    slots: dict[str, dict[int, int]] = {}
    for name in _LISTS:
        mine, theirs = (entry.get(f"{side}_{name}") or [] for side in ("ms", "pt"))
        are_lists = all(isinstance(keys, list) and all(isinstance(key, str) for key in keys) for keys in (mine, theirs))
        if not are_lists or len(mine) != len(theirs):
            raise DumpError(f"{where} needs `ms_{name}` and `pt_{name}` to be lists of one length, such as [0, 1].")
        for key, other in zip(mine, theirs, strict=True):
            slots.setdefault("input" if name in ("args", "parameters") else "output", {})[slot_of(key)] = slot_of(other)
    return {entry["ms_api"]: ApiEntry(entry["pt_api"], slots)}
