"""`pair`: who pairs with whom, and who is left over."""

import os

import numpy as np
import pandas as pd

from msacc_nb.analysis.matching.assembly import assemble
from msacc_nb.analysis.matching.edges import find_upstream
from msacc_nb.analysis.matching.graph_facts import GraphIndex, apply_graph
from msacc_nb.analysis.matching.leftovers import leftovers
from msacc_nb.analysis.matching.matcher import Match, Matcher
from msacc_nb.analysis.matching.renaming import Rename, renamer
from msacc_nb.analysis.matching.settling import settle
from msacc_nb.analysis.matching.side import Side
from msacc_nb.errors import DumpError, some
from msacc_nb.readers.dump import Dump, Numbers, Patterns, read_selection, selection_of
from msacc_nb.readers.folder import Selection
from msacc_nb.readers.gc_pause import collection_paused
from msacc_nb.readers.graphs.load import Graph, load_graph
from msacc_nb.tables.names import split_tensor_name


@collection_paused()
def pair(
    actual: Dump,
    golden: Dump,
    *,
    graph: Graph | None = None,
    golden_graph: Graph | None = None,
    mapping: object = None,
    quant: object = None,
    rename: Rename = None,
    step: Numbers = None,
    rank: Numbers = None,
    op: Patterns = None,
) -> pd.DataFrame:
    """Match each actual tensor to its golden, from headers only: a preview of `compare`."""
    selection = selection_of(step, rank, op)
    mine = Side(read_selection(actual, selection))
    theirs = Side(read_selection(golden, Selection(selection.steps, selection.ranks)))
    index = None if graph is None else GraphIndex(load_graph(graph))
    if index:
        apply_graph(mine, index)
    if golden_graph is not None:
        apply_graph(theirs, GraphIndex(load_graph(golden_graph)))
    elif index and theirs.from_device and all(map(index.find, theirs.op, theirs.file_safe)):
        apply_graph(theirs, index)  # the golden is another run of the same build

    known = {*mine.op, *(split_tensor_name(origin)[0] for origin in mine.origin if origin)} if rename else set()
    matcher = Matcher(
        mine,
        theirs,
        chosen=_two_files(actual, golden, mine, theirs),
        rename=renamer(rename, known),
        other_names=(link.golden_tensor for link in index.links.values()) if index else (),
    )
    matches = matcher.match_all()
    if all(match.row < 0 for match in matches):
        raise _nothing_in_common(mine, theirs, matches)
    missing = leftovers(matcher, matches, index) if selection.ops is None else []
    return assemble(mine, theirs, matches, settle(mine, theirs, matches), find_upstream(mine, index), missing)


def _two_files(actual: Dump, golden: Dump, mine: Side, theirs: Side) -> dict[str, str]:
    """Two files given directly, of one tensor or one output each, are a pair whatever their names."""
    names = []
    for dump, side in ((actual, mine), (golden, theirs)):
        is_single = isinstance(dump, np.ndarray) or (isinstance(dump, str | os.PathLike) and os.path.isfile(dump))
        candidates = [name for name, io in zip(side.tensor, side.io, strict=True) if io == "output" or side.size == 1]
        if not is_single or len(candidates) != 1:
            return {}
        names += candidates
    return {names[0]: names[1]}


def _nothing_in_common(actual: Side, golden: Side, matches: list[Match]) -> DumpError:
    if not (actual.size and golden.size):
        return DumpError(
            f"The {'golden' if actual.size else 'actual'} side has no tensors. Check the filter that made it."
        )
    return DumpError(
        "No tensor of the actual dump has a golden.\n"
        f"  actual: {some(actual.tensor)}\n"
        f"  golden: {some(golden.tensor)}\n"
        f"  For the first, {matches[0].note}\n"
        "If the compiler renamed or fused the ops, pass graph=. If the names differ by a pattern, pass rename=. "
        "To pair them yourself, pass mapping=."
    )
