"""The three JSON files of one process: its calls, their parents and their call stacks."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.text import read_json
from msacc_nb.readers.msprobe.names import Leaf
from msacc_nb.tables import natural_key

INDEX = "dump.json"
SAVED_INDEX = "debug.json"
"""Of `PrecisionDebugger.save`."""
DATA_FOLDER = "dump_tensor_data"

_CALL_NUMBER = re.compile(r"\.[0-9]+\.debug$")
_GROUPS = {"input_args": "input", "input": "input", "input_kwargs": "kwargs", "parameters": "parameters"}


def is_index(content: Any) -> bool:
    return isinstance(content, dict) and "task" in content and "data" in content


class SortedCalls(dict[str, Any]):
    """The calls of a dump.json that was saved again with sorted keys."""


def read_calls(path: str) -> dict[str, Any] | None:
    """Call name -> record, in order of completion unless it is `SortedCalls`. None for another tool's dump.json."""
    data = os.path.join(os.path.dirname(path), DATA_FOLDER)
    remedy = f" To go on with the tensor files alone, pass {data}." if os.path.isdir(data) else ""
    try:
        content = read_json(path)
    except DumpError as error:
        raise DumpError(f"{error}{remedy}") from None
    if isinstance(content, dict) and isinstance(content.get("data"), dict):
        calls = content["data"]
        if content.get("level") == "debug":
            return _saved_values(calls)
        is_sorted = list(content) == sorted(content) and list(calls) == sorted(calls) and is_index(content)
        return SortedCalls(calls) if is_sorted else calls
    if remedy and content == {}:  # the run ended before msprobe's first flush
        return {}
    if remedy or is_index(content):
        raise DumpError(f"{path} is damaged: it has no `data` object. Dump this step again.{remedy}")
    return None


def _saved_values(saved: dict[str, Any]) -> dict[str, Any]:
    """Each as a call with only outputs. A gradient is listed behind its value, and is computed on the way back."""
    gradients = [later for earlier, later in pairwise(saved) if later == _CALL_NUMBER.sub(r"_grad\g<0>", earlier)]
    values = sorted(saved, key=set(gradients).__contains__)[: len(saved) - len(gradients)]
    return {name: {"": saved[name]} for name in (*values, *gradients[::-1])}


def leaves(call: str, record: Any) -> Iterator[tuple[Leaf, Any]]:
    """Each tensor or other argument of a call, with what was recorded for it."""
    if not isinstance(record, dict):
        yield Leaf(call, "output", "0"), {"type": "Tensor"}  # so that it costs a row
        return
    for part, content in record.items():
        if ".parameters_grad" in call:
            group, key = "", part
            content = content[0] if isinstance(content, list) and len(content) == 1 else content
        else:
            group, key = _GROUPS.get(part) or str(part), ""
        pending = [(key, content)]
        while pending:
            key, item = pending.pop()
            if isinstance(item, dict) and isinstance(item.get("type"), str):
                yield Leaf(call, group, key or "0"), item
            elif isinstance(item, dict | list):
                children = item.items() if isinstance(item, dict) else enumerate(item)
                pending += reversed([(f"{key}.{name}" if key else str(name), child) for name, child in children])


def read_parents(folder: str) -> dict[str, str]:
    """Call -> the module call that it ran in, or ""."""
    parents = {}
    for call, parent in _read_beside(folder, "construct.json").items():
        name = parent[0] if isinstance(parent, list) and parent else parent  # Megatron adds the micro step
        if name is None or isinstance(name, str):
            parents[call] = name or ""
    return parents


def read_stack_groups(folder: str) -> list[tuple[list[str], list[Any]]]:
    """(calls, their frames with the innermost first) for each call stack, in the order in which they were met."""
    entries = _read_beside(folder, "stack.json")
    groups = []
    for key in sorted(entries, key=natural_key) if "0" in entries else entries:
        entry = entries[key]
        is_grouped = isinstance(entry, list) and len(entry) == 2 and isinstance(entry[0], list)
        calls, frames = entry if is_grouped else ([key], entry)
        if isinstance(frames, list):
            groups.append((list(map(str, calls)), frames))
    return groups


def _read_beside(folder: str, name: str) -> dict[str, Any]:
    path = os.path.join(folder, name)
    if not (folder and os.path.isfile(path)):
        return {}
    try:
        content = read_json(path)
        if not isinstance(content, dict):
            raise DumpError(f"{path} is damaged: it holds no JSON object. Dump this step again.")
    except DumpError as error:
        raise DumpError(f"{error} The dump also reads without this file.") from None
    return content
