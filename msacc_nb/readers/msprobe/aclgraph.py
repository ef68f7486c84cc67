"""What `AclGraphDumper` writes, put into the names and the order of an eager dump."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from msacc_nb.readers.msprobe.index import leaves
from msacc_nb.readers.msprobe.names import Leaf, parse_call

_FILE = re.compile(r"((?:.+\.)?[A-Za-z_][\w-]*)\.([0-9]{1,9})\.(input_kwargs|input|output)(?:\.(.+))?\.pt", re.DOTALL)
_FAMILIES = ("Module.", "Aten.", "NPU.", "Torch.")


def captured_leaves(names: Iterable[str], *, is_data_folder: bool) -> dict[str, Leaf]:
    """Their call numbers run on from step to step, so each is counted from its first. A custom API has no family."""
    found = [
        match for name in names if (is_data_folder or name.startswith(_FAMILIES)) and (match := _FILE.fullmatch(name))
    ]
    firsts: dict[str, int] = {}
    for match in found:
        firsts[match[1]] = min(int(match[2]), firsts.get(match[1], 10**9))
    files = {}
    for match in found:
        callee, number = match[1], int(match[2]) - firsts[match[1]]
        call = f"{callee}.forward.{number}" if callee.startswith("Module.") else f"{callee}.{number}.forward"
        group, key = match[3].removeprefix("input_"), match[4] or "0"
        files[match[0]] = Leaf(call, group, f"0.{key}" if group == "output" and not key[0].isdigit() else key)
    return files


def is_in_start_order(calls: Mapping[str, Any]) -> bool:
    """An eager dump lists a module after those inside it, and gives every call its keyword arguments."""
    records = [record for record in calls.values() if isinstance(record, dict)]
    if not records or any(record.get("input_kwargs") == {} or "parameters" in record for record in records):
        return False
    first: dict[str, int] = {}
    for position, call in enumerate(map(parse_call, calls)):
        if call.direction != "forward":
            return False
        if call.is_module:
            first.setdefault(call.module_path, position)
    votes = [first[outer] < position for path, position in first.items() if (outer := _outer(path, first)) is not None]
    if votes:
        return 2 * sum(votes) > len(votes)
    tensors = (recorded for call, record in calls.items() for _, recorded in leaves(call, record))
    return any(parse_call(call).family in ("Module", "Aten") for call in calls) and not any(
        "requires_grad" in recorded for recorded in tensors
    )


def as_eager(calls: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The calls in order of completion, and the module call that each ran in."""
    nesting = _Nesting(calls)
    for name in calls:
        nesting.start(name)
    nesting.close_down_to(None)
    return {name: _with_output_list(calls[name]) for name in nesting.inside[0]}, nesting.parents


def _with_output_list(record: Any) -> Any:
    is_dict = isinstance(record, dict) and isinstance(record.get("output"), dict)
    return {**record, "output": [record["output"]]} if is_dict else record


def _outer(path: str, paths: Mapping[str, Any]) -> str | None:
    """The nearest of `paths` that encloses this one."""
    while path:
        path = path[: path.rfind(".", 0, -1) + 1]
        if path in paths:
            return path
    return None


class _Nesting:
    """A module's path says which module it runs in. An API, or a module that layers share, may run anywhere."""

    def __init__(self, calls: Mapping[str, Any]) -> None:
        self._calls = calls
        self._paths = {call.module_path: None for call in map(parse_call, calls) if call.is_module}
        self._open: list[tuple[str, str]] = []
        self._loose: set[str] = set()
        self.inside: list[list[str]] = [[]]
        """The finished calls at the top, and then in each open module."""
        self.parents: dict[str, str] = {}

    def start(self, name: str) -> None:
        call = parse_call(name)
        outer = _outer(call.module_path, self._paths) if call.is_module else None
        if call.is_module and (outer is None or any(path == outer for path, _ in self._open)):
            self.close_down_to(outer)
            self._open.append((call.module_path, name))
            self.inside.append([])
        else:
            self._loose.add(name)
            self.inside[-1].append(name)

    def close_down_to(self, outer: str | None) -> None:
        while self._open and self._open[-1][0] != outer:
            (_, name), inside = self._open.pop(), self.inside.pop()
            end = self._end(name, inside)
            for inner in inside[:end]:
                self.parents.setdefault(inner, name)
            self.inside[-1] += [*inside[:end], name, *inside[end:]]

    def _end(self, name: str, inside: list[str]) -> int:
        """Nothing marks a module's end. The loose calls after the one that made its output ran outside it."""
        outputs = self._outputs(name)
        for position in reversed(range(len(inside))):
            if outputs & self._outputs(inside[position]):
                return position + 1
            if inside[position] not in self._loose or inside[position] in self.parents:
                break
        return len(inside)

    def _outputs(self, name: str) -> set[str]:
        found = (recorded for leaf, recorded in leaves(name, self._calls[name]) if leaf.io == "output")
        return {repr([recorded.get(figure) for figure in ("Max", "Min", "Norm")]) for recorded in found}
