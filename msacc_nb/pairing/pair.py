"""`pair`: who pairs with whom, and who is left over."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd

from msacc_nb.errors import DumpError, some
from msacc_nb.pairing.assembly import assemble
from msacc_nb.pairing.by_names import ByNames
from msacc_nb.pairing.by_value.doubt import is_in_doubt
from msacc_nb.pairing.by_value.rule import ByValue
from msacc_nb.pairing.comparability import comparabilities, refuse_own_files
from msacc_nb.pairing.execution_order import restore_order
from msacc_nb.pairing.given_names import Rename
from msacc_nb.pairing.missing import find_missing, with_absent_places
from msacc_nb.pairing.shards import ShardAxis
from msacc_nb.pairing.strays import with_passed_over, with_strays
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.dump import Dump, Numbers, Patterns, selection_of
from msacc_nb.readers.graphs.mapping import NameMapping
from msacc_nb.readers.graphs.models import Graphs
from msacc_nb.readers.rules import Pair, Side
from msacc_nb.readers.vendor_rules import Quant
from msacc_nb.tables import Status, cells, file_safe, has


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
    by_value: bool = False,
) -> pd.DataFrame:
    """Match each actual tensor to its golden, by default from headers only: a preview of `compare`.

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
        msaccucmp's mapping CSV, or one of msprobe's YAML files. An op's name stands for each of its slots, and a list
        of goldens for their concatenation. A table from `pair` or `compare` brings its views.
    quant
        AMCT's record file, its JSON, a list of both, or a table of `tensor`, `scale` and `offset`,
        where ``x = (q - offset) * scale``.
    rename
        Turns an op's name into its golden's: a function, or a dict or list of (pattern, replacement).
    shard_axis
        The axis along which the ranks share out an unsharded golden, or a dict of shell patterns and axes.
        Needed only if some rank's dump is lacking. Tensors of the golden's own shape are compared whole.
    step, rank, op
        Pair only these. `op` is a name or a shell pattern, or several, and goes by the actual side's names.
    by_value
        Where the names leave doubt, read samples of the values and pair by those too, as `compare` does.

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
    by_names = ByNames(actual, golden, graph, golden_graph, mapping, quant, rename, shard_axis)
    named = by_names.paired(reading)
    if reading.ops and any(rule.needs_every_op() for rule in named.resolver.rules):
        reading = replace(reading, ops=None)
        named = by_names.paired(reading)
    with collection_paused():
        outcomes = comparabilities(named.actual, named.golden, named.pairs)
        is_doubted = by_value and is_in_doubt(named.actual, named.golden, named.pairs, outcomes)
    if is_doubted:
        wider = _enough_to_learn_from(reading, named.golden)
        whole = named if wider == reading else by_names.paired(wider)
        with collection_paused():
            if whole.take(ByValue(whole.actual, whole.golden, whole.pairs)):
                named, reading, outcomes = whole, wider, comparabilities(whole.actual, whole.golden, whole.pairs)

    mine, theirs, pairs = named.actual, named.golden, named.pairs
    if not any(pair.golden or pair.rivals is not None for pair in pairs):
        raise _nothing_in_common(mine, theirs, pairs, by_value)
    with collection_paused():
        restore_order(mine, theirs, pairs)
        if _are_other_paths(actual, golden):
            refuse_own_files(mine, theirs, pairs, outcomes)
        missing, excused = find_missing(named.resolver, named.absent_shards, selection)
        table = with_strays(assemble(mine, theirs, pairs, outcomes, missing, has_views=named.is_port), *named.strays)
    table = with_passed_over(table if reading == selection else _chosen(table, selection), (mine, theirs), excused)
    return with_absent_places(table, theirs, pairs, selection)


def _enough_to_learn_from(selection: Selection, golden: Side) -> Selection:
    """Patterns show over all ops. Steps and ranks that share one golden are placed by each other."""
    steps, ranks = ({place[axis] for place in golden.rows_by_place} for axis in (1, 2))
    return replace(
        selection,
        ops=None,
        steps=None if steps == {None} else selection.steps,
        ranks=None if ranks == {None} else selection.ranks,
    )


def _are_other_paths(*dumps: Dump) -> bool:
    return len({os.path.realpath(os.path.expanduser(d)) for d in dumps if isinstance(d, str | os.PathLike)}) == 2


def _chosen(table: pd.DataFrame, selection: Selection) -> pd.DataFrame:
    rows = zip(*(cells(table, name) for name in ("step", "rank", "op")), has(table, Status.MISSING), strict=True)
    kept = table[
        [
            selection.has_place(step, rank) and (is_missing or selection.has_op(op, is_file_safe=op == file_safe(op)))
            for step, rank, op, is_missing in rows
        ]
    ].reset_index(drop=True)
    if kept.empty:
        raise DumpError(f"The actual dump has the ranks {some(table['rank'].unique())}, and none of those chosen.")
    return kept.assign(order=np.arange(len(kept)))


def _nothing_in_common(actual: Side, golden: Side, pairs: list[Pair], by_value: bool) -> DumpError:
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
        + (
            " Their values show no pairs either, as when the inputs differ or one of the first ops is at fault."
            if by_value
            else " To pair by values, pass by_value=True."
        )
    )
