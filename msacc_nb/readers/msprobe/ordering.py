"""The calls and their order, where dump.json does not give them: it is absent, cut short, or its keys were sorted."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

from msacc_nb.errors import DumpError
from msacc_nb.readers.common.order import Order, in_turn, infer_order
from msacc_nb.readers.msprobe.aclgraph import captured_leaves
from msacc_nb.readers.msprobe.index import DATA_FOLDER, leaves, read_parents, read_stack_groups
from msacc_nb.readers.msprobe.names import Leaf, parse_call, parse_leaf
from msacc_nb.tables import grouped, natural_key

_Needs = dict[str, list[str]]
"""For each call, some that ended before it."""


def order_by_hierarchy(calls: Collection[str], home: str) -> list[str] | None:
    """construct.json lists the calls as they end, but a module already when the first call inside it does."""
    parents = read_parents(home)
    gradients = [call for call in calls if parse_call(call).direction == "parameters_grad"]
    if list(parents) == sorted(parents) or not parents.keys() >= set(calls).difference(gradients):
        return None
    inside = grouped((parent or "", call) for call, parent in parents.items())
    return _with_gradients([call for call in in_turn(parents, inside) if call in calls], gradients)


def order_by_data_flow(calls: Mapping[str, Any], home: str) -> list[str] | None:
    """stack.json lists the forward calls line by line. Each also follows the calls that made its inputs."""
    groups = [[call for call in group if call in calls] for group, _ in read_stack_groups(home)]
    forward = {call: calls[call] for group in groups for call in group}
    rest = [parse_call(call) for call in calls if call not in forward]
    if list(forward) == sorted(forward) or any(call.direction == "forward" for call in rest):
        return None
    parents = read_parents(home)
    if not parents and any(parse_call(call).is_module for call in forward):
        return None  # nothing says which calls ran inside them
    needs = _makers_of_inputs(forward)
    for earlier, later in (pair for group in groups for pair in pairwise(group)):
        needs[later].insert(0, earlier)
    for call, parent in parents.items():
        if call in forward and parent in forward:
            needs[parent].append(call)
    order = list(in_turn(forward, needs))
    positions = {call: position for position, call in enumerate(order)}
    order += [call.name for call in sorted(rest, key=lambda call: -positions.get(call.forward, -1))]
    return order


def _makers_of_inputs(calls: Mapping[str, Any]) -> _Needs:
    """A tensor is known by its extremes. Where two calls could have made it, neither is taken."""
    taken: dict[str, list[tuple[float, float]]] = {call: [] for call in calls}
    makers: dict[tuple[float, float], set[str]] = {}
    for call, record in calls.items():
        made: set[tuple[float, float]] = set()
        for leaf, recorded in leaves(call, record):
            low, high = recorded.get("Min"), recorded.get("Max")
            if isinstance(low, float) and isinstance(high, float) and low < high:
                (made.add if leaf.io == "output" else taken[call].append)((low, high))
        for extremes in made.difference(taken[call]):
            makers.setdefault(extremes, set()).add(call)
    sole = {}
    for extremes, found in makers.items():
        modules = {call for call in found if parse_call(call).is_module}
        if len(found - modules or modules) == 1:  # a module hands on what a call inside it made
            sole[extremes] = [*(found - modules), *sorted(modules)]
    return {call: [maker for extremes in inputs for maker in sole.get(extremes, ())] for call, inputs in taken.items()}


def _with_gradients(order: list[str], gradients: list[str]) -> list[str]:
    """A module's parameter gradients go with its backward call."""
    last = {parse_call(call).forward: position for position, call in enumerate(order) if ".backward" in call}
    positions = {call: position for position, call in enumerate(order)}
    positions |= {call: last.get(parse_call(call).forward, len(order)) for call in gradients}
    return sorted(positions, key=positions.__getitem__)


class FileLeaves(NamedTuple):
    """The leaf that each file holds, going by its name."""

    eager: dict[str, Leaf]
    captured: dict[str, Leaf]
    """Those dumped under ACL graphs."""

    @property
    def names(self) -> list[str]:
        return [*self.eager, *self.captured]


def leaves_of_files(folder: str, names: Collection[str]) -> FileLeaves:
    likely = (name.rpartition(".") for name in names if "ward" in name or "_grad." in name or ".debug." in name)
    eager = {f"{stem}.{end}": leaf for stem, _, end in likely if end in ("pt", "npy") and (leaf := parse_leaf(stem))}
    others = [name for name in names if name.endswith(".pt") and name not in eager]
    return FileLeaves(eager, captured_leaves(others, is_data_folder=DATA_FOLDER in folder.split(os.sep)[-2:]))


def recovered_order(home: str, files: dict[str, str]) -> Order:
    """`files` has each call's last. Copying them changes their times, so construct.json is the better witness."""
    with suppress(DumpError):
        if files and (calls := order_by_hierarchy(files, home)):
            return Order(calls, "", {})
    return infer_order(files, _inner_first)


def _inner_first(name: str) -> tuple[Any, ...]:
    """Sorts the API calls first, and each module after those inside it."""
    call = parse_call(name)
    return natural_key(f"{call.module_path}\uffff{name}" if call.is_module else f"\0{name}")
