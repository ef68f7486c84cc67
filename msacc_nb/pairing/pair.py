"""`pair`: who pairs with whom, and who is left over."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.pairing.assembly import assemble
from msacc_nb.pairing.comparability import comparabilities, refuse_own_files
from msacc_nb.pairing.execution_order import restore_order
from msacc_nb.pairing.given_names import Rename, apply_renaming, graphs_and_pairs, is_single, two_files
from msacc_nb.pairing.missing import find_missing, with_absent_places
from msacc_nb.pairing.partial_golden import read_golden
from msacc_nb.pairing.resolver import Resolver
from msacc_nb.pairing.respelling import bare_actual, bare_golden, respelt
from msacc_nb.pairing.rules import in_order
from msacc_nb.pairing.shards import ShardAxis, Shards
from msacc_nb.pairing.strays import rows_to_set_aside, with_passed_over, with_strays
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.dump import Dump, Numbers, Patterns, read_selection, selection_of
from msacc_nb.readers.graphs.facts import apply_graph, apply_own_build
from msacc_nb.readers.graphs.mapping import NameMapping
from msacc_nb.readers.graphs.models import Graphs, Models
from msacc_nb.readers.rules import Pair, Rule, Side
from msacc_nb.readers.vendor_rules import Quant, vendor_rules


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
        msaccucmp's mapping CSV, or one of msprobe's YAML files. An op's name stands for each of its slots.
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
    graphs, listed = graphs_and_pairs(graph, mapping)
    golden_graphs = None if golden_graph is None else Models(golden_graph)
    rules_for = vendor_rules(quant, golden_graphs, mapping, is_renamed=bool(rename))

    def prepared(tensors: pd.DataFrame) -> tuple[Side, list[Rule]]:
        side = Side(tensors)
        if graphs:
            apply_graph(side, graphs)
        rules = in_order(side, rules_for(side))
        apply_renaming(side, rename)
        listed.apply(side)
        return side, rules

    # What a hand-saved file's name means, and whether it is a tensor at all, can depend on the other side's names.
    mine, rules = prepared(read_selection(actual, reading))
    theirs = read_golden(golden, reading, mine, rules, golden_graphs)
    if reading.ops and any(rule.needs_every_op(theirs) for rule in rules):
        reading = replace(reading, ops=None)
        (mine, rules), theirs = prepared(read_selection(actual, reading)), Side(read_selection(golden, reading))
    if not (listed or rename or graphs) and (table := respelt(mine, theirs.op)) is not None:
        mine, rules = prepared(table)
    if (table := respelt(theirs, mine.wanted.ops)) is not None:
        theirs = Side(table)
    masks = rows_to_set_aside(mine, theirs)
    strays = mine.table[masks[0]], theirs.table[masks[1]]
    if masks[0].any():
        mine, rules = prepared(mine.table[~masks[0]].reset_index(drop=True))
    if masks[1].any():
        theirs = Side(theirs.table[~masks[1]].reset_index(drop=True))
    if (table := bare_actual(mine, theirs, listed, rename)) is not None:
        mine, rules = prepared(table)
    if (table := bare_golden(theirs, mine)) is not None:
        theirs = Side(table)

    if golden_graphs:
        apply_graph(theirs, golden_graphs)
    elif graphs:
        apply_own_build(mine, theirs, graphs)
    if not listed and is_single(actual) and is_single(golden):
        two_files(mine, theirs).apply(mine)
    with collection_paused():
        shards = None if shard_axis is None else Shards(mine, shard_axis)
        resolver = Resolver(mine, theirs, [*rules, shards] if shards else rules, is_sharded=bool(shards))
        pairs = resolver.pairs
        if not any(pair.golden or pair.rivals is not None for pair in pairs):
            raise _nothing_in_common(mine, theirs, pairs)

        restore_order(mine, theirs, pairs)
        outcomes = comparabilities(mine, theirs, pairs)
        if _are_other_paths(actual, golden):
            refuse_own_files(mine, theirs, pairs, outcomes)
        missing, excused = find_missing(resolver, shards.absent if shards else (), selection)
        table = with_strays(assemble(mine, theirs, pairs, outcomes, missing), *strays)
    table = with_passed_over(
        table if reading == selection else _chosen(table, selection, not reading.ops), (mine, theirs), excused
    )
    return with_absent_places(table, theirs, pairs, selection)


def _are_other_paths(*dumps: Dump) -> bool:
    return len({os.path.realpath(os.path.expanduser(d)) for d in dumps if isinstance(d, str | os.PathLike)}) == 2


def _chosen(table: pd.DataFrame, selection: Selection, has_every_op: bool) -> pd.DataFrame:
    """For a table that had to be paired with more ranks or ops than were asked for."""
    has_rank = table["rank"].isna() | table["rank"].isin(selection.ranks or ()) | (selection.ranks is None)
    kept = table[has_rank & table["op"].map(selection.has_op if has_every_op else bool)].reset_index(drop=True)
    if kept.empty:
        raise DumpError(f"The actual dump has the ranks {some(table['rank'].unique())}, and none of those chosen.")
    return kept.assign(order=np.arange(len(kept)))


def _nothing_in_common(actual: Side, golden: Side, pairs: list[Pair]) -> DumpError:
    if not (actual.size and golden.size):
        return DumpError(
            f"The {'golden' if actual.size else 'actual'} side has no tensors. Check the filter that made it."
        )
    return DumpError(
        "No tensor of the actual dump has a golden.\n"
        f"  actual: {some(actual.tensor)}\n"
        f"  golden: {some(golden.tensor)}\n"
        f"  For the first, {pairs[0].note}\n"
        "If the compiler renamed or fused the ops, pass graph=. If the names differ by a pattern, pass rename=. "
        "To pair them yourself, pass mapping=."
    )
