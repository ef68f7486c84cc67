"""The goldens that nothing claims and fusion does not explain."""

from typing import NamedTuple

from msacc_nb.analysis.matching.golden_index import Shelf
from msacc_nb.analysis.matching.graph_facts import GraphIndex
from msacc_nb.analysis.matching.matcher import Match, Matcher
from msacc_nb.analysis.matching.side import Place
from msacc_nb.containers.ge_codes import file_safe

_NO_TENSOR = "the actual dump has no tensor for this golden"


class Leftover(NamedTuple):
    row: int
    place: Place
    after: int
    """The actual row that it follows in execution order, or the one before its step's first."""
    name: str
    reason: str


def leftovers(matcher: Matcher, matches: list[Match], graph: GraphIndex | None) -> list[Leftover]:
    golden = matcher.golden
    moments: dict[tuple[int | None, int | None], list[Place]] = {}
    for place in matcher.places:
        moments.setdefault(place[1:], []).append(place)
    unclaimed: list[tuple[int, Place, int]] = []
    visited: set[int] = set()
    for places in moments.values():
        rows = [row for place in places for row in matcher.places[place]]
        claims = {matches[row].row: row for row in rows}
        shelves: dict[Shelf, Place] = {}
        for place in places:
            for tier in matcher.index.reach(place).tiers:
                # Of several golden scopes, only those that the actual side drew on are its counterpart.
                shelves |= {
                    shelf: place for shelf in tier if len(tier) == 1 or not claims.keys().isdisjoint(shelf.rows)
                }
        for shelf, place in shelves.items():
            visited.add(id(shelf))
            after = min(rows) - 1
            for row in shelf.rows:
                if row in claims:
                    after = claims[row]
                else:
                    unclaimed.append((row, place, after))
    unclaimed += _absent_ranks(matcher, visited)
    if not unclaimed:
        return []
    explain = _Explainer(graph)
    found = []
    for row, place, after in unclaimed:
        name, reason = explain(golden.tensor[row], golden.op[row], golden.origin[row], golden.relation[row])
        if reason:
            found.append(Leftover(row, place, after, name, reason))
    return found


def _absent_ranks(matcher: Matcher, visited: set[int]) -> list[tuple[int, Place, int]]:
    """A rank that left no files at all. One rank alone is taken as the user's choice."""
    if len({rank for _, _, rank in matcher.places}) < 2:
        return []
    last_rows = {step: rows[-1] for (_, step, _), rows in matcher.places.items()}
    ranks = {place[1:] for place in matcher.places}
    return [
        (row, shelf.place, last_rows[step])
        for (step, rank), shelves in matcher.index.shelves.items()
        if step in last_rows and rank is not None and (step, rank) not in ranks
        for shelf in shelves
        if id(shelf) not in visited
        for row in shelf.rows
    ]


class _Explainer:
    """Gives a golden's real name, and the reason that it is missing or "" if fusion explains it."""

    def __init__(self, graph: GraphIndex | None) -> None:
        self._has_graph = graph is not None
        links = graph.links.values() if graph else ()
        self._targets = {file_safe(link.golden_tensor): link for link in reversed(list(links)) if link.golden_tensor}
        ops = graph.ops.values() if graph else ()
        self._fused = {file_safe(origin) for op in ops if len(set(op.origins)) > 1 for origin in op.origins}
        self._known = {file_safe(name) for op in ops for name in (op.op, *op.origins)}

    def __call__(self, tensor: str, op: str, origin: str, relation: str) -> tuple[str, str]:
        if not self._has_graph:
            return tensor, f"{_NO_TENSOR}. The run may have stopped early; if the op was fused, pass graph="
        link = self._targets.get(file_safe(origin or tensor))
        if link and link.relation == "l1-fusion":
            return tensor, ""
        if link:
            name = tensor if origin else link.golden_tensor
            return name, f"{_NO_TENSOR}: {link.op.op} ({link.op.op_type}) was not dumped, or the run stopped before it"
        stands_for = origin.rpartition(":output:")[0] or op
        if file_safe(stands_for) in self._fused or relation == "inserted":
            return tensor, ""
        if file_safe(stands_for) in self._known:
            return tensor, f"{_NO_TENSOR}. Dump inputs and outputs alike to cover it"
        return tensor, f"{_NO_TENSOR}, and the graph has no op made from it. The compiler may have removed it"
