"""Read both dumps, and pair what their names, their graphs and the user's arguments say."""

from dataclasses import dataclass

import pandas as pd

from msacc_nb.pairing.by_value.rule import ByValue
from msacc_nb.pairing.given_names import Rename, apply_renaming, graphs_and_pairs, is_single, two_files
from msacc_nb.pairing.given_views import GivenViews
from msacc_nb.pairing.partial_golden import read_golden
from msacc_nb.pairing.resolver import Resolver
from msacc_nb.pairing.respelling import bare_actual, bare_golden, respelt
from msacc_nb.pairing.rules import in_order
from msacc_nb.pairing.shards import ShardAxis, Shards
from msacc_nb.pairing.spare_goldens import SpareGoldens, SpareInputs
from msacc_nb.pairing.strays import rows_to_set_aside
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.common.gc_pause import collection_paused
from msacc_nb.readers.dump import Dump, read_selection
from msacc_nb.readers.graphs.facts import apply_graph, apply_own_build
from msacc_nb.readers.graphs.mapping import NameMapping
from msacc_nb.readers.graphs.models import Graphs, Models
from msacc_nb.readers.rules import Absence, Pair, Rule, Side
from msacc_nb.readers.vendor_rules import Quant, vendor_rules


@dataclass
class Paired:
    resolver: Resolver
    strays: tuple[pd.DataFrame, pd.DataFrame]
    absent_shards: list[Absence]
    is_port: bool = False
    """Whether the two dumps are of two implementations."""

    @property
    def actual(self) -> Side:
        return self.resolver.actual

    @property
    def golden(self) -> Side:
        return self.resolver.golden

    @property
    def pairs(self) -> list[Pair]:
        return self.resolver.pairs

    def take(self, found: ByValue) -> bool:
        """Whether the values changed anything."""
        is_changed = found.is_port or found.pairs != self.pairs
        self.resolver.pairs = found.pairs
        if found.has_other_tokens:
            self.excuse_by(SpareInputs(self.actual))
        if found.is_port:
            self.excuse_by(SpareGoldens(self.actual, found.pairs, found.copies, found.claimed))
        return is_changed

    def excuse_by(self, rule: Rule) -> None:
        rule.golden = self.golden
        self.resolver.rules.append(rule)
        self.is_port |= isinstance(rule, SpareGoldens)


class ByNames:
    """Takes `pair`'s arguments, and reads the files that they name once."""

    def __init__(
        self,
        actual: Dump,
        golden: Dump,
        graph: Graphs | None,
        golden_graph: Graphs | None,
        mapping: NameMapping | None,
        quant: Quant | None,
        rename: Rename,
        shard_axis: ShardAxis | None,
    ) -> None:
        self._actual, self._golden, self._rename, self._shard_axis = actual, golden, rename, shard_axis
        self._graphs, self._listed, self._views = graphs_and_pairs(graph, mapping)
        self._golden_graphs = None if golden_graph is None else Models(golden_graph)
        self._rules_for = vendor_rules(quant, self._golden_graphs, mapping, is_renamed=bool(rename))

    def paired(self, selection: Selection) -> Paired:
        listed, rename, graphs, golden_graphs = self._listed, self._rename, self._graphs, self._golden_graphs
        # What a hand-saved file's name means, and whether it is a tensor at all, can depend on the other side's names.
        mine, views, rules = self._prepared(read_selection(self._actual, selection))
        theirs = read_golden(self._golden, selection, mine, rules, golden_graphs)
        if not (listed or rename or graphs) and (table := respelt(mine, theirs.op)) is not None:
            mine, views, rules = self._prepared(table)
        if (table := respelt(theirs, mine.wanted.ops)) is not None:
            theirs = Side(table)
        masks = rows_to_set_aside(mine, theirs)
        strays = mine.table[masks[0]], theirs.table[masks[1]]
        if masks[0].any():
            mine, views, rules = self._prepared(mine.table[~masks[0]].reset_index(drop=True))
        if masks[1].any():
            theirs = Side(theirs.table[~masks[1]].reset_index(drop=True))
        if (table := bare_actual(mine, theirs, listed, rename)) is not None:
            mine, views, rules = self._prepared(table)
        if (table := bare_golden(theirs, mine)) is not None:
            theirs = Side(table)

        if golden_graphs:
            apply_graph(theirs, golden_graphs)
        elif graphs:
            apply_own_build(mine, theirs, graphs)
        if not listed and is_single(self._actual) and is_single(self._golden):
            two_files(mine, theirs).apply(mine)
        with collection_paused():
            shards = Shards(mine, self._shard_axis)
            resolver = Resolver(mine, theirs, [*rules, shards], is_sharded=shards.are_meant(theirs))
        paired = Paired(resolver, strays, shards.absent)
        if views.is_port:
            paired.excuse_by(SpareGoldens(mine, resolver.pairs, (), ()))
        elif self._views is not None:
            paired.excuse_by(SpareInputs(mine))
        return paired

    def _prepared(self, tensors: pd.DataFrame) -> tuple[Side, GivenViews, list[Rule]]:
        side = Side(tensors)
        if self._graphs:
            apply_graph(side, self._graphs)
        views = GivenViews(side, self._views)
        rules = [views, *in_order(side, self._rules_for(side))]
        apply_renaming(side, self._rename)
        self._listed.apply(side)
        return side, views, rules
