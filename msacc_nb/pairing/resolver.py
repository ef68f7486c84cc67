"""Choose the golden row for each actual row."""

from typing import NamedTuple

from msacc_nb.errors import some
from msacc_nb.pairing.aliases import Aliases
from msacc_nb.pairing.golden_index import GoldenIndex, Reach, Runs, Shelf, first_row
from msacc_nb.readers.rules.candidates import AmbiguousError, Speller
from msacc_nb.readers.rules.side import Side
from msacc_nb.readers.rules.wanted import Wishes
from msacc_nb.tables.names import file_safe, split_tensor_name, tensor_name


class Match(NamedTuple):
    row: int
    """The golden's row, or -1."""
    name: str
    """The golden's name, in its real spelling where that is known."""
    note: str
    """What was assumed or, with no row, why there is none."""
    by_alias: bool = False
    is_ambiguous: bool = False
    contested: tuple[int, ...] = ()
    """With no row: the goldens that may be this row's, if only one could tell."""


class Matcher:
    def __init__(self, actual: Side, golden: Side, wishes: Wishes, index: GoldenIndex) -> None:
        self._actual, self._golden, self._wishes, self._index = actual, golden, wishes, index
        self._aliases = Aliases(actual, golden)
        self._golden_has_origins = any(golden.origin)
        self._is_other_build = bool(actual.models) and not golden.models
        self._actual_names = set(actual.name) if golden.from_device else set()
        self._speller = Speller(actual, golden, wishes)
        self._goes_by_name = not (self._aliases.are_used or golden.from_device or self._golden_has_origins)
        self._runs = _runs_wanted(actual)

    def match_all(self) -> list[Match]:
        matches = [Match(-1, "", "")] * self._actual.size
        for place, rows in self._actual.rows_by_place.items():
            reach = self._index.reach(place)
            for row in rows:
                try:
                    matches[row] = self._match(row, reach) if reach.shelves else Match(-1, "", reach.note)
                except AmbiguousError as doubt:
                    matches[row] = Match(
                        -1, "", f"{doubt} Say which is meant with mapping=.", is_ambiguous=True, contested=doubt.rows
                    )
            if self._aliases.are_used:
                self._settle_double_claims(rows, matches)
        return matches

    def _match(self, row: int, reach: Reach) -> Match:
        for shelf in reach.shelves:
            if match := self._on_shelf(row, shelf):
                if shelf.rival_scopes and (scopes := shelf.rival_scopes.get(self._golden.name[match.row])):
                    message = f"The golden is ambiguous: it has {match.name} in the scopes {some(scopes)}."
                    raise AmbiguousError(message, [match.row])
                return match._replace(note="; ".join(filter(None, (reach.note, match.note)))) if reach.note else match
        return Match(-1, "", self._why_none(row))

    def _on_shelf(self, row: int, shelf: Shelf) -> Match | None:
        if self._goes_by_name or row in self._wishes.pinned:
            return self._by_name(row, shelf)
        if not (self._aliases.are_used and self._actual.aliases[row]):
            return self._by_own_rules(row, shelf)
        if self._aliases.outranks_name(row):
            return self._by_alias(row, shelf) or self._by_own_rules(row, shelf)
        return self._by_own_rules(row, shelf) or self._by_alias(row, shelf)

    def _by_own_rules(self, row: int, shelf: Shelf) -> Match | None:
        actual = self._actual
        if self._golden.from_device and (twin := self._twin(row, shelf)):
            return self._run(row, twin, "" if actual.file_safe[row] else actual.name[row], shelf)
        for name in self._wishes.names[row] if self._golden_has_origins else ():
            runs = shelf.by_origin.get(name)
            if runs and not self._is_itself(shelf.by_name.get(name), name):
                return self._run(row, runs, "", shelf)
        return self._by_name(row, shelf)

    def _twin(self, row: int, shelf: Shelf) -> Runs | None:
        """Device against device: the same op, unless the two builds fused it differently."""
        actual, own = self._actual, self._actual.name[row]
        twin = self._speller.find(own, actual.file_safe[row], shelf)
        if not twin:
            return None
        mine, theirs, is_output = actual.origin[row], self._golden.origin[first_row(twin)], actual.io[row] == "output"
        if mine and theirs:
            is_same = mine == theirs
        elif theirs:
            is_same = not actual.no_origin[row] and (theirs == own or not is_output or theirs not in self._actual_names)
        elif self._wishes.is_misnamed(row) or (mine and actual.relation[row] == "inserted"):
            is_same = not (self._is_other_build or (is_output and mine in shelf.by_name))
        else:
            is_same = True
        return twin if is_same else None

    def _by_name(self, row: int, shelf: Shelf) -> Match | None:
        actual, is_pinned = self._actual, row in self._wishes.pinned
        own, names = actual.name[row], self._wishes.names[row]
        for name in names:
            is_own_spelling = actual.file_safe[row] and name not in (actual.origin[row], "")
            runs = self._speller.find(name, is_own_spelling, shelf, is_chosen=row in self._wishes.chosen)
            if not runs:
                continue
            if not is_pinned and name == own and self._golden.from_device:
                continue  # _twin has turned it down
            if not (
                is_pinned or self._is_itself(runs, name) or self._golden.origin[first_row(runs)] == actual.origin[row]
            ):
                continue
            match = self._run(row, runs, "" if is_own_spelling and not is_pinned else name, shelf)
            if match and name == own and actual.io[row] == "output" and name != names[0]:
                return match._replace(note=f"the golden has no {names[0]}, so the op's own name was used")
            if match and row in self._wishes.notes:
                return match._replace(note=self._wishes.notes[row])
            return match
        return None

    def _is_itself(self, runs: Runs | None, name: str) -> bool:
        """A golden output that stands for another tensor is not the one wanted, whatever its name."""
        if not runs:
            return False
        row = first_row(runs)
        return self._golden.origin[row] in ("", name, self._golden.name[row]) or self._golden.io[row] == "input"

    def _run(self, row: int, runs: Runs, name: str, shelf: Shelf) -> Match | None:
        golden = self._golden
        if not (self._runs[row] or self._actual.run[row]) and 0 in runs:
            return Match(runs[0], name or golden.tensor[runs[0]], "")
        run = self._actual.run[row] if golden.io[first_row(runs)] == "input" else self._runs[row]
        note = ""
        if run not in runs:
            is_chosen = row in self._wishes.chosen and list(runs) == [0] and golden.run[runs[0]] > 0
            if list(runs) != [0] or not (is_chosen or (golden.place[runs[0]][1] is None and not shelf.has_repeats)):
                return None
            run, note = 0, "" if is_chosen else "the golden has one run of this op, so each run was paired with it"
        if not name:
            return Match(runs[run], golden.tensor[runs[run]], note)
        return Match(runs[run], tensor_name(*split_tensor_name(name), run) if run else name, note)

    def _by_alias(self, row: int, shelf: Shelf) -> Match | None:
        found = self._aliases.find(row, shelf)
        if found is None:
            return None
        name = self._golden.tensor[found]
        if file_safe(name) == file_safe(self._actual.tensor[row]):
            return Match(found, self._actual.tensor[row] if self._golden.file_safe[found] else name, "")
        return Match(found, name, f"paired with {name} {self._aliases.rules[row]}".strip(), by_alias=True)

    def _settle_double_claims(self, rows: list[int], matches: list[Match]) -> None:
        """Where one row has a golden by name and another by alias, the name yields only if it may have shifted."""
        actual, aliases = self._actual, self._aliases
        heirs = {matches[row].row: row for row in rows if matches[row].by_alias and aliases.outranks_name(row)}
        for row in rows if heirs else ():
            golden, name = matches[row].row, matches[row].name
            if golden in heirs and not matches[row].by_alias and name == actual.tensor[row]:
                if actual.aliases[row] == self._golden.aliases[golden]:
                    continue
                has_shifted = actual.aliases[row] and row not in self._wishes.pinned
                loser, winner = (row, heirs[golden]) if has_shifted else (heirs[golden], row)
                matches[loser] = Match(-1, "", f"the golden's {name} belongs to {actual.tensor[winner]}")

    def _why_none(self, row: int) -> str:
        actual, names = self._actual, self._wishes.names[row]
        if not names and row in self._wishes.pinned:
            return "mapping= gives it no golden"
        if actual.no_origin[row] and row not in self._wishes.pinned:
            return actual.no_origin[row]
        wanted = (names or (actual.name[row],))[0 if actual.io[row] == "output" else -1]
        if self._runs[row]:
            return f"the golden has no run {self._runs[row] + 1} of {wanted}"
        if "value_name" in actual.table and "value_name" in self._golden.table and row not in self._wishes.pinned:
            return f"the golden's model has no {wanted} and no value of its name. A converter may have added it"
        if actual.io[row] == "input" and actual.producers[row] is None:
            return f"the golden has no {wanted}. Pass graph= to compare an input with its producer's golden"
        return f"the golden has no {wanted}. Dump it too or, if it has another name, pass graph=, mapping= or rename="


def _runs_wanted(side: Side) -> list[int]:
    """The run of the golden output that each row stands for. For an input, that is its producer's latest."""
    runs = side.run.copy()
    for rows in side.rows_by_place.values() if any(runs) else ():
        latest: dict[str, int] = {}
        for row in rows:
            producers = side.producers[row]
            if side.io[row] == "output":
                latest[side.name[row]] = side.run[row]
            elif producers is not None and len(producers) == 1:
                runs[row] = latest.get(producers[0], runs[row])
    return runs
