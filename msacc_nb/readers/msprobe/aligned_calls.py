"""The rule for two msprobe dumps whose calls have other names: other classes, shifted numbers or another framework."""

from collections.abc import Iterable
from functools import cached_property

from msacc_nb.readers.common.places import Place
from msacc_nb.readers.msprobe.calls import Calls, Columns, Record
from msacc_nb.readers.msprobe.leftovers import Unpaired, handed_on
from msacc_nb.readers.msprobe.matching import CallMatching
from msacc_nb.readers.msprobe.names import ACL_GRAPH
from msacc_nb.readers.msprobe.slots import is_parameter, tensors_of_pairs
from msacc_nb.readers.rules import NO_TENSOR, Absence, Candidates, Pair, Rule, View
from msacc_nb.tables import split_tensor_name

_OTHER_ARGUMENTS = "the run's call is another function or class, whose arguments differ"
_MOST_TRAILING = 16
"""So few more calls at the end may be harmless ones, before the backward pass."""


class AlignedCalls(Rule):
    def needs_every_op(self) -> bool:
        mine, theirs = (set(sequences) - {""} for sequences in self._sequences)
        return bool(theirs) and not mine <= theirs

    def applies(self) -> bool:
        sides = self.actual, self.golden
        if not all("call_sequence" in side.table for side in sides):
            return False
        self._sequences = [side.texts("call_sequence") for side in sides]
        self._done: set[tuple[Place, Candidates]] = set()
        self._pairs: dict[tuple[int, Candidates], Pair] = {}
        self._absences: dict[tuple[Place, int], tuple[str, str | None]] = {}
        self._needless: dict[int, str] = {}
        is_same = len({*self._sequences[0], *self._sequences[1]} - {""}) == 1
        return not (is_same or any(ACL_GRAPH in side.texts("dumper") for side in sides))

    def propose(self, row: int, candidates: Candidates) -> Pair | None:
        if (key := (self.actual.place[row], candidates)) not in self._done:
            self._done.add(key)
            self._resolve(*key)
        return self._pairs.get((row, candidates))

    def views(self, pairs: list[Pair]) -> Iterable[Pair]:
        """No pair changes. A row with a caveat and no golden does not count as unchecked."""
        caveats = self.actual.texts("caveat") if self._needless else []
        for row, why in self._needless.items():
            caveats[row] = caveats[row] if pairs[row].golden else why
        if caveats:
            self.actual.table = self.actual.table.assign(caveat=caveats)
        return ()

    def review_absence(self, absence: Absence) -> Absence:
        reason, excuse = self._absences.get((absence.place, absence.row), ("", None))
        return absence._replace(reason=reason or absence.reason, excuse=excuse)

    @cached_property
    def _columns(self) -> tuple[Columns, Columns]:
        return Columns(self.actual), Columns(self.golden)

    def _resolve(self, place: Place, candidates: Candidates) -> None:
        rows = self.actual.rows_by_place[place]
        sequences = {self._sequences[0][row] for row in rows}, {self._sequences[1][row] for row in candidates.rows}
        if candidates.rival_scopes or sequences[0] - {""} == sequences[1] - {""}:
            return
        mine, theirs = Calls(self._columns[0], rows), Calls(self._columns[1], candidates.rows)
        if _names_agree(mine, theirs):
            return
        matching = CallMatching(mine, theirs, self._given(rows))
        is_renamed = any(record.call.name != other.call.name for record, other in matching.golden.items())
        pairs: dict[int, Pair] = {}
        for record, found in tensors_of_pairs(*self._columns, matching.golden, matching.is_alike).items():
            pairs |= self._of_pair(matching, record, found, place)
        goldens = {row: pair.golden_row for row, pair in pairs.items() if pair.golden}
        if not (is_renamed or matching.is_across_frameworks):
            pairs.clear()  # the rules for equal names know more
        harmless = Unpaired(matching, of_golden=False).harmless()
        for record in mine.records:
            if record not in matching.golden:
                pairs |= self._of_extra(record, harmless.get(record), theirs, is_renamed)
        for row, golden_row in (
            handed_on(matching, goldens) if is_renamed or not (mine.skipped or theirs.skipped) else ()
        ):
            name = self.golden.tensor[golden_row]
            note = f"the golden has no such call, so it was paired with {name}, which stands where this tensor does"
            pairs[row] = Pair(View(row), View(golden_row), name, note)
        self._pairs |= {(row, candidates): pair for row, pair in pairs.items()}
        self._explain_absences(matching, place, is_renamed)

    def _given(self, rows: list[int]) -> dict[str, str]:
        actual, wanted = self.actual, self.actual.wanted
        named = (row for row in rows if row in wanted.fixed and wanted.names[row] and actual.io[row] == "output")
        return {actual.op[row]: split_tensor_name(wanted.names[row][0])[0] for row in named}

    def _of_pair(self, matching: CallMatching, record: Record, found: dict[int, int], place: Place) -> dict[int, Pair]:
        other, theirs = matching.golden[record], self._columns[1]
        name, is_alike = other.call.name, matching.is_alike(record)
        note = "" if name == record.call.name else f"paired with {name}{matching.rule[record]}"
        pairs = {row: Pair(View(row), View(twin), self.golden.tensor[twin], note) for row, twin in found.items()}
        # What a function records beside its result is the framework's own affair.
        is_needless = not (is_alike or record.call.is_module)
        for row in (row for row in record.rows if row not in found):
            pairs[row] = Pair(View(row), note=f"the golden's {name} has no such tensor", is_final=is_needless)
            if is_needless:
                self._needless[row] = pairs[row].note
        for row in () if is_alike else set(other.rows) - set(found.values()):
            if not other.call.is_module or (self.golden.io[row] == "input" and not is_parameter(theirs, row)):
                self._absences[place, row] = "", _OTHER_ARGUMENTS
        return pairs

    def _of_extra(self, record: Record, harmless: str | None, theirs: Calls, is_renamed: bool) -> dict[int, Pair]:
        """It is left to later rules unless a name could mislead them."""
        why = f"the golden has no such call{f', and {harmless}' if harmless else '. If it has, name it in mapping='}"
        if harmless:
            self._needless |= dict.fromkeys(record.rows, why)
        is_settled = harmless or record.call.name in theirs.by_name or (is_renamed and not record.call.is_module)
        is_final = bool(harmless) and not record.call.is_module  # an idle copy must not take a faulty call's golden
        rows = record.rows if is_settled else record.inputs * is_renamed
        return {row: Pair(View(row), note=why, is_final=is_final) for row in rows}

    def _explain_absences(self, matching: CallMatching, place: Place, is_renamed: bool) -> None:
        harmless = Unpaired(matching, of_golden=True).harmless()
        last = max((record.index for record in matching.actual), default=0)
        for record in matching.theirs.records:
            if record in harmless:
                excuse = f"only the golden makes this call, and {harmless[record]}"
                self._absences |= {(place, row): ("", excuse) for row in record.rows}
            elif is_renamed and record not in matching.actual and record.index < last:
                reason = f"{NO_TENSOR}: the run went on without this call"
                self._absences |= {(place, row): (reason, None) for row in record.rows}


def _names_agree(mine: Calls, theirs: Calls) -> bool:
    """At the levels that both dumped, one has the other's calls in order, up to a last one whose result agrees."""
    levels = {record.call.is_module for record in mine.records} & {record.call.is_module for record in theirs.records}
    first, second = ([one for one in calls.leading if one.call.is_module in levels] for calls in (mine, theirs))
    if any(one.call.name != other.call.name for one, other in zip(first, second, strict=False)):
        return False
    last = min(len(first), len(second)) - 1
    if last < 0 or len(first) == len(second):
        return True
    row, other = mine.probes[first[last].index, 0], theirs.probes[second[last].index, 0]
    is_cut_short = abs(len(first) - len(second)) > _MOST_TRAILING
    return is_cut_short and mine.columns.is_telling[row] and bool(mine.columns.agree(row, theirs.columns, other))
