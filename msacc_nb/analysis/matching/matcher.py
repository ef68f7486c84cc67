"""Choose the golden row for each actual row."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msacc_nb.analysis.matching.golden_index import GoldenIndex, Reach, Runs, Shelf
from msacc_nb.analysis.matching.side import Side
from msacc_nb.containers.ge_codes import file_safe
from msacc_nb.errors import some
from msacc_nb.tables.names import split_tensor_name, tensor_name


class Match(NamedTuple):
    row: int
    """The golden's row, or -1."""
    name: str
    """The golden's name, in its real spelling where that is known."""
    note: str
    """What was assumed or, with no row, why there is none."""


class _Ambiguous(Exception):
    pass


class Matcher:
    def __init__(
        self,
        actual: Side,
        golden: Side,
        *,
        chosen: dict[str, str],
        rename: Callable[[str], str] | None,
        other_names: Iterable[str] = (),
    ) -> None:
        """`chosen` is the user's own mapping. `other_names` are tensors of the original model that were not dumped."""
        self.actual, self.golden, self._chosen, self._rename = actual, golden, chosen, rename
        self.places = actual.rows_by_place()
        self.index = GoldenIndex(golden, list(self.places))
        self._alias_rules = actual.texts("alias_rule")
        self._golden_has_origins = any(golden.origin)
        self._wishes = [list(self._wished_names(row)) for row in range(actual.size)]
        self._spellings: dict[str, set[str]] = {}
        if any(golden.file_safe):
            for name in {name for names in self._wishes for name in names}.union(other_names):
                self._spellings.setdefault(file_safe(name), set()).add(name)

    def match_all(self) -> list[Match]:
        matches = [Match(-1, "", "")] * self.actual.size
        for place, rows in self.places.items():
            reach = self.index.reach(place)
            for row in rows:
                try:
                    matches[row] = self._match(row, reach) if reach.tiers else Match(-1, "", reach.note)
                except _Ambiguous as doubt:
                    matches[row] = Match(-1, "", f"{doubt} Say which is meant with mapping=.")
        return matches

    def _own_name(self, row: int) -> str:
        return f"{self.actual.op[row]}:{self.actual.io[row]}:{self.actual.slot[row]}"

    def _wished_names(self, row: int) -> Iterator[str]:
        """The golden's possible names, best first."""
        actual, own = self.actual, self._own_name(row)
        origin, origins, op = actual.origin[row], actual.origins[row], actual.op[row]
        chosen = self._chosen.get(actual.tensor[row]) or self._chosen.get(own)
        if not chosen and actual.io[row] == "input" and actual.producers[row] is not None:
            chosen = next(filter(None, map(self._chosen.get, actual.producers[row])), None)
        if chosen:
            yield chosen
            return
        # A fused op often bears its first member's name, and that member's golden is another tensor.
        if origins is None:
            misleading = bool(origin) and split_tensor_name(origin)[0] != op
        else:
            misleading = op in origins and (len(origins) > 1 or bool(actual.no_origin[row]))
        own_names = [] if misleading else [own]
        if actual.io[row] == "output":
            names = [origin, *own_names] if origins is not None else [origin or own]
        else:
            fed_by = actual.producers[row] if not origin and origins is None else None
            names = [*own_names, origin, *(fed_by[:1] if fed_by is not None else ())]
        for name in dict.fromkeys(filter(None, names)):
            if self._rename:
                stem, io, slot = split_tensor_name(name)
                yield tensor_name(self._rename(stem) or stem, io, slot)
            else:
                yield name

    def _match(self, row: int, reach: Reach) -> Match:
        for tier in reach.tiers:
            found = [match for shelf in tier if (match := self._on_shelf(row, shelf))]
            if len(found) > 1:
                scopes = some(self.golden.place[match.row][0] for match in found)
                raise _Ambiguous(f"The golden is ambiguous: it has {found[0].name} in the scopes {scopes}.")
            if found:
                match = found[0]
                return match._replace(note="; ".join(filter(None, (reach.note, match.note)))) if reach.note else match
        return Match(-1, "", self._why_none(row))

    def _on_shelf(self, row: int, shelf: Shelf) -> Match | None:
        actual, golden = self.actual, self.golden
        own, origin, wishes = self._own_name(row), actual.origin[row], self._wishes[row]
        is_free = not (self._rename or self._chosen.get(own) or self._chosen.get(actual.tensor[row]))
        if is_free and golden.from_device:
            # Device against device: the same op, unless the two builds fused it differently.
            twin = shelf.by_name.get(own)
            twin_origin = golden.origin[next(iter(twin.values()))] if twin else ""
            if twin and (twin_origin == origin or not origin or (not twin_origin and origin not in shelf.by_name)):
                return self._run(row, twin, own)
        if is_free and origin and self._golden_has_origins and origin in shelf.by_origin:
            return self._run(row, shelf.by_origin[origin], "")
        for name in wishes:
            runs = self._named(name, actual.file_safe[row], shelf)
            # A golden that itself stands for another tensor is not this one, whatever its name.
            if runs and not (is_free and name == origin and golden.origin[next(iter(runs.values()))] not in ("", name)):
                return self._run(row, runs, "" if actual.file_safe[row] else name) or self._by_alias(row, shelf)
        return self._by_alias(row, shelf)

    def _named(self, name: str, is_file_safe: bool, shelf: Shelf) -> Runs | None:
        golden = self.golden
        runs = shelf.by_name.get(name)
        spelling = file_safe(name)
        if runs is None:
            similar = [
                runs
                for runs in shelf.by_file_name.get(spelling, ())
                if is_file_safe or golden.file_safe[next(iter(runs.values()))]
            ]
            if len(similar) > 1:
                names = some(golden.tensor[next(iter(runs.values()))] for runs in similar)
                raise _Ambiguous(f"The golden is ambiguous: {names} are all spelt {spelling} in file names.")
            runs = similar[0] if similar else None
        if runs and len(rivals := self._spellings.get(spelling, ())) > 1:
            first = next(iter(runs.values()))
            # A dot that survived in the file's name settles it.
            if golden.file_safe[first] and (name not in shelf.by_name or name == spelling):
                path = golden.table["path"].iloc[first]
                raise _Ambiguous(f"{path} is ambiguous: {some(sorted(rivals))} are all spelt so in file names.")
        return runs

    def _run(self, row: int, runs: Runs, name: str) -> Match | None:
        run, note = self.actual.run[row], ""
        if run not in runs:
            if list(runs) != [0] or self.golden.place[runs[0]][1] is not None:
                return None
            run, note = 0, "the golden has one run of this op, so each run was paired with it"
        if not name:
            return Match(runs[run], self.golden.tensor[runs[run]], note)
        return Match(runs[run], tensor_name(*split_tensor_name(name), run) if run else name, note)

    def _by_alias(self, row: int, shelf: Shelf) -> Match | None:
        """A rule of the format's own, such as MindSpore's shifting -opN."""
        alias = self.actual.aliases[row]
        candidates = shelf.by_alias.get(alias, ()) if alias else ()
        found = next((other for other in candidates if self.golden.run[other] == self.actual.run[row]), None)
        if found is None:
            return None
        name = self.golden.tensor[found]
        return Match(found, name, f"paired with {name} {self._alias_rules[row]}".strip())

    def _why_none(self, row: int) -> str:
        actual = self.actual
        if actual.no_origin[row]:
            return actual.no_origin[row]
        wanted = (self._wishes[row] or [self._own_name(row)])[0 if actual.io[row] == "output" else -1]
        if actual.run[row]:
            return f"the golden has no run {actual.run[row] + 1} of {wanted}"
        if actual.io[row] == "input" and actual.producers[row] is None:
            return f"the golden has no {wanted}. Pass graph= to compare an input with its producer's golden"
        return f"the golden has no {wanted}. Dump it too or, if it has another name, pass graph=, mapping= or rename="
