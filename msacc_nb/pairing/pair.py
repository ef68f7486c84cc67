"""`pair`: who pairs with whom, and who is left over."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.pairing.assembly import assemble
from msacc_nb.pairing.bare_names import bare_actual, bare_golden
from msacc_nb.pairing.comparability import refuse_own_files, settle
from msacc_nb.pairing.edges import find_upstream
from msacc_nb.pairing.execution_order import restore_order
from msacc_nb.pairing.format_rules import (
    doubt_op_numbers,
    eager_or_graph_only,
    kernel_operands,
    pairs_by_position,
)
from msacc_nb.pairing.golden_index import GoldenIndex
from msacc_nb.pairing.listed import Chosen, is_single, two_files
from msacc_nb.pairing.member_names import respelt
from msacc_nb.pairing.missing import excused_goldens, leftovers, unclaimed
from msacc_nb.pairing.narrowing import read_golden
from msacc_nb.pairing.renaming import Rename, renamer
from msacc_nb.pairing.resolver import Match, Matcher
from msacc_nb.pairing.shards import ShardAxis, Shards
from msacc_nb.pairing.strays import find_strays, with_passed_over, with_strays
from msacc_nb.readers.amct.facts import Quant, QuantFacts
from msacc_nb.readers.amct.rules import Quantisation
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.dump import Dump, Numbers, Patterns, read_selection, selection_of
from msacc_nb.readers.graphs.facts import apply_graph, foreign_rows, fused_away_ops, is_same_build
from msacc_nb.readers.graphs.mapping import NameMapping, describes_fusion, mapping_table
from msacc_nb.readers.graphs.models import Graphs, Models
from msacc_nb.readers.onnx.rules import fused_away, pairs_by_value
from msacc_nb.readers.rules.side import Side
from msacc_nb.readers.rules.wanted import Wishes
from msacc_nb.tables.names import split_tensor_name

_FOREIGN_GRAPH = "the graph has none of the dumped ops, so fusion and edges are unknown. Pass this build's in graph="


@collection_paused()
def pair(
    actual: Dump,
    golden: Dump,
    *,
    graph: Graphs | None = None,
    golden_graph: Graphs | None = None,
    mapping: NameMapping | None = None,
    quant: Quant | None = None,
    rename: Rename = None,
    shard_axis: ShardAxis | None = None,
    step: Numbers = None,
    rank: Numbers = None,
    op: Patterns = None,
) -> pd.DataFrame:
    """Match each actual tensor to its golden, from headers only: a preview of `compare`.

    Parameters
    ----------
    actual, golden
        Each a file, a folder, a tensor table or a dict of arrays.
    graph
        The actual run's graph, for its fusion and its edges: a file that `read_graph` reads, or a table from
        `read_graph` or `read_mapping`. For several models, a folder, a list, or a dict by scope.
    golden_graph
        The golden's graph: that of a build with other fusion, or the float model of a quantised one.
    mapping
        Your own pairs, which outrank everything else: a dict, a table or CSV with `tensor` and `golden_tensor`,
        or msaccucmp's mapping CSV. An op's name stands for each of its slots.
    quant
        AMCT's record file, its JSON, a list of both, or a table of `tensor`, `scale` and `offset`,
        where ``x = (q - offset) * scale``.
    rename
        Turns an op's name into its golden's: a function, or a dict or list of (pattern, replacement).
    shard_axis
        The axis along which the ranks share out an unsharded golden, or a dict of shell patterns and axes.
        Tensors of the golden's own shape are compared whole.
    step, rank, op
        Pair only these. `op` is a name or a shell pattern, or several, and goes by the actual side's names.

    Returns
    -------
    A row for every actual tensor and every missing golden, in execution order. `status` is what `compare` will
    find unless a payload is damaged, and `reason` says why a row is not compared, or what was assumed.

    Raises
    ------
    DumpError
        If no tensor has a golden.

    >>> table = pair({"net.fc": [1.0], "probe": [2.0]}, {"fc": [1.0]}, rename={r"^net\\.": ""})
    >>> table.set_index("tensor")["status"].to_dict()
    {'net.fc:output:0': 'compared', 'probe:output:0': 'unmatched'}
    """
    selection = selection_of(step, rank, op)
    # A shard's place follows from the lengths of all ranks' shards.
    reading = selection if shard_axis is None else replace(selection, ranks=None)
    graphs, chosen = _graphs_and_pairs(graph, mapping)
    golden_graphs = None if golden_graph is None else Models(golden_graph)

    facts = QuantFacts(quant)

    def prepared(tensors: pd.DataFrame) -> tuple[Side, Quantisation, Wishes]:
        side = Side(tensors)
        if graphs:
            apply_graph(side, graphs)
        quantisation = Quantisation(side, facts, golden_graphs)
        known = {*side.op, *(split_tensor_name(origin)[0] for origin in side.origin if origin)} if rename else set()
        return side, quantisation, Wishes(side, chosen, renamer(rename, known), quantisation.counterparts)

    mine, quantisation, wishes = prepared(read_selection(actual, reading))
    theirs = read_golden(golden, reading, mine, wishes, quantisation, golden_graphs)
    if not (chosen or rename or graphs) and (table := respelt(mine, theirs.op)) is not None:
        mine, quantisation, wishes = prepared(table)
    if (table := respelt(theirs, (split_tensor_name(name)[0] for names in wishes.names for name in names))) is not None:
        theirs = Side(table)
    masks = find_strays(mine, theirs, wishes)
    strays = mine.table[masks[0]], theirs.table[masks[1]]
    if masks[0].any():
        mine, quantisation, wishes = prepared(mine.table[~masks[0]].reset_index(drop=True))
    if masks[1].any():
        theirs = Side(theirs.table[~masks[1]].reset_index(drop=True))
    if (bare := bare_actual(mine, theirs, chosen, rename)) is not None:
        mine, quantisation, wishes = prepared(bare)
    if (bare := bare_golden(theirs, wishes)) is not None:
        theirs = Side(bare)
    if golden_graphs:
        apply_graph(theirs, golden_graphs)
    elif graphs and theirs.from_device and is_same_build(theirs, graphs):
        apply_graph(theirs, graphs)
        if unfused := fused_away_ops(mine):
            raise DumpError(
                f"graph= describes the golden, and not the actual run, whose ops {some(unfused)} it has fused away. "
                "Swap the two dumps, or pass it as golden_graph=."
            )
    by_value = {} if rename else pairs_by_value(mine, theirs)
    if not chosen and is_single(actual) and is_single(golden):
        wishes.pin(two_files(mine, theirs))
    else:
        wishes.pin(Chosen(list(by_value.items())), "paired by the name of its ONNX value")
        wishes.pin(Chosen(pairs_by_position(mine, theirs)), "paired by its place among the call's tensors")

    index = GoldenIndex(theirs, list(mine.rows_by_place), is_sharded=shard_axis is not None)
    matches = Matcher(mine, theirs, wishes, index).match_all()
    doubt_op_numbers(mine, theirs, matches, wishes.pinned)
    quantisation.check_guesses(theirs, matches, wishes.pinned)
    for row in foreign_rows(mine):
        matches[row] = matches[row]._replace(note="; ".join(filter(None, (matches[row].note, _FOREIGN_GRAPH))))
    if all(match.row < 0 for match in matches) and not any(match.is_ambiguous for match in matches):
        raise _nothing_in_common(mine, theirs, matches)

    restore_order(mine, theirs, matches)
    factors, refusals = quantisation.factors(theirs, matches)
    shards = None if shard_axis is None else Shards(mine, theirs, matches, shard_axis)
    outcomes = settle(mine, theirs, matches, shards.cuts if shards else {}, refusals)
    if _are_other_paths(actual, golden):
        refuse_own_files(mine, theirs, matches, outcomes)
    candidates = [*unclaimed(mine, theirs, index, matches), *(shards.absent if shards else ())]
    spared = eager_or_graph_only(mine, theirs) | excused_goldens(theirs)
    skipped = [(theirs.tensor[row], spared[row]) for row, _, _ in candidates if spared.get(row)]
    missing = leftovers(theirs, (item for item in candidates if item[0] not in spared), quantisation.scopes, selection)
    if explained := kernel_operands(mine).union(fused_away(mine, theirs, by_value) if by_value else ()):
        missing = [leftover for leftover in missing if leftover.name not in explained]
    table = assemble(mine, theirs, matches, outcomes, find_upstream(mine), missing, factors)
    table = with_strays(table, *strays)
    table = table if reading == selection else _of_ranks(table, selection)
    return with_passed_over(table, (mine, theirs), skipped)


def _graphs_and_pairs(graph: Graphs | None, mapping: NameMapping | None) -> tuple[Models | None, Chosen]:
    """A mapping that was made from a graph also explains fusion, and may serve as the graph."""
    graphs = None if graph is None else Models(graph)
    if mapping is None:
        return graphs, Chosen([])
    table = mapping_table(mapping)
    if "status" in table or not describes_fusion(table):
        return graphs, Chosen.from_table(table)
    graphs = graphs or Models(table)
    return graphs, Chosen.from_edits(table, graphs)


def _are_other_paths(*dumps: Dump) -> bool:
    return len({os.path.realpath(os.path.expanduser(d)) for d in dumps if isinstance(d, str | os.PathLike)}) == 2


def _of_ranks(table: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    kept = table[table["rank"].isna() | table["rank"].isin(selection.ranks or ())].reset_index(drop=True)
    if kept.empty:
        raise DumpError(f"The actual dump has the ranks {some(table['rank'].unique())}, and none of those chosen.")
    return kept.assign(order=np.arange(len(kept)))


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
