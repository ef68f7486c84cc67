"""What a format's own conventions say about a pairing, once both sides are known."""

import re
from collections.abc import Container

from msacc_nb.pairing.resolver import Match
from msacc_nb.readers.msprobe.names import ACL_GRAPH, parse_leaf
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.names import natural_key

_FAMILY = re.compile(r"(.*)/([0-9]+) of ([0-9]+):(?:in|out)put:[0-9]+", re.DOTALL)
_NUMBER = re.compile(r".*-op([0-9]{1,9})", re.DOTALL)


def doubt_op_numbers(actual: Side, golden: Side, matches: list[Match], chosen: Container[int]) -> None:
    """MindSpore numbers the ops of one scope and type in turn, so where a run has more of them, a name proves little.

    Such a pair says what was assumed. It is undone if each run also has a number that the other lacks, and the op
    has another rank in each: a run that stopped early, or dumped only some ops, does not look like that.
    """
    if not (any(actual.aliases) and any(golden.aliases)):
        return
    numbers: list[dict[str, set[int]]] = []
    for row, match in enumerate(matches):
        if match.row < 0 or row in chosen or actual.aliases[row] == golden.aliases[match.row]:
            continue
        mine, theirs = _FAMILY.fullmatch(actual.aliases[row]), _FAMILY.fullmatch(golden.aliases[match.row])
        if not (mine and theirs) or mine[1] != theirs[1] or mine[3] == theirs[3]:
            continue
        numbers = numbers or [_numbers(actual), _numbers(golden)]
        here, there = (side.get(mine[1], set()) for side in numbers)
        counts = f"its scope has {mine[3]} such ops here and {theirs[3]} in the golden"
        if mine[2] != theirs[2] and here - there and there - here:
            reason = f"{counts}, and their -opN numbers have shifted, so its golden is ambiguous. Name it in mapping="
            matches[row] = Match(-1, "", reason, is_ambiguous=True)
        else:
            note = f"paired by its -opN number, though {counts}. If the numbers shifted, pass mapping="
            matches[row] = match._replace(note="; ".join(filter(None, (match.note, note))))


def _numbers(side: Side) -> dict[str, set[int]]:
    """The -opN numbers in each family of ops."""
    found: dict[str, set[int]] = {}
    for alias, op in set(zip(side.aliases, side.op, strict=True)):
        if (family := _FAMILY.fullmatch(alias)) and (number := _NUMBER.fullmatch(op)):
            found.setdefault(family[1], set()).add(int(number[1]))
    return found


def kernel_operands(actual: Side) -> set[str]:
    """The names that a kernel's input and tiling files have if they lie among its goldens."""
    return {f"{stem}:output:0" for stems in set(actual.texts("operand_files")) for stem in stems.split("/") if stem}


def pairs_by_position(actual: Side, golden: Side) -> list[tuple[str, str]]:
    """Under ACL graphs, msprobe counts only the tensors among a call's arguments, where it otherwise counts all."""
    if _is_graph(actual) == _is_graph(golden):
        return []
    mine, theirs = _positional(actual), _positional(golden)
    paired = (
        zip(names, theirs[key], strict=True) for key, names in mine.items() if len(theirs.get(key, ())) == len(names)
    )
    return [(name, other) for pairs in paired for name, other in pairs if name != other]


def _positional(side: Side) -> dict[tuple[str, str], list[str]]:
    """The tensors with no keyword among each call's inputs, and among its outputs."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for name, spelling, value in set(zip(side.name, side.texts("msprobe_name"), side.texts("value"), strict=True)):
        if not value and (leaf := parse_leaf(spelling)) and leaf.key.replace(".", "").isdigit():
            found.setdefault((leaf.call, leaf.io), {})[leaf.key] = name
    return {key: [names[leaf] for leaf in sorted(names, key=natural_key)] for key, names in found.items()}


def eager_or_graph_only(actual: Side, golden: Side) -> dict[int, str]:
    """The golden's rows of a kind that the actual's dumper never writes, with why."""
    if _is_graph(actual) == _is_graph(golden):
        return {}
    rows = enumerate(zip(golden.texts("msprobe_name"), golden.texts("value"), strict=True))
    if _is_graph(golden):
        why = "an eager dump has no call for the whole model"
        return {row: why for row, (name, _) in rows if name.startswith("Module.__root__.")}
    why = "a dump under ACL graphs has no parameters and no Python numbers"
    return {row: why for row, (name, value) in rows if value or ".parameters." in name}


def _is_graph(side: Side) -> bool:
    return "dumper" in side.table and ACL_GRAPH in side.texts("dumper")
