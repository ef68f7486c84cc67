"""The goldens among which an actual row's is looked for."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from msacc_nb.errors import some
from msacc_nb.readers.rules.pairs import Pair, View
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables import file_safe, grouped, split_tensor_name, tensor_name

Runs = dict[int, int]
"""The rows of one tensor, by run."""


def first_row(runs: Runs) -> int:
    return next(iter(runs.values()))


class AmbiguousError(Exception):
    """Several goldens fit, or one fits several tensors. It costs the row, not the run."""

    def __init__(self, message: str, rows: Iterable[int]) -> None:
        super().__init__(message)
        self.rows = tuple(rows)
        """The goldens in question."""


class Spellings(NamedTuple):
    rivals: dict[str, set[str]]
    """The spellings in file names that stand for several tensors of the original model."""
    is_all_file_safe: bool

    @classmethod
    def of(cls, actual: Side, golden: Side) -> Spellings:
        is_all_file_safe = all(golden.file_safe) and not any("." in op or " " in op for op in golden.op)
        return cls(_rival_spellings(actual) if any(golden.file_safe) else {}, is_all_file_safe)


class Candidates:
    """The goldens of one step and rank: those of one scope, or of several that the actual side does not tell apart."""

    def __init__(self, actual: Side, golden: Side, rows: list[int], spellings: Spellings) -> None:
        self.rows, self._actual, self._golden = rows, actual, golden
        self._rivals, self._is_all_file_safe = spellings
        self.by_name: dict[str, Runs] = {}
        self.rival_scopes: dict[str, list[str]] = {}
        """For each name that several scopes have."""
        for row in rows:
            name = golden.name[row]
            first = self.by_name.setdefault(name, {}).setdefault(golden.run[row], row)
            if first != row:
                self.rival_scopes.setdefault(name, [golden.place[first].scope]).append(golden.place[row].scope)
        self.has_repeats = any(golden.run[row] for row in rows)

    @cached_property
    def _by_file_name(self) -> dict[str, list[Runs]]:
        return grouped((file_safe(name), runs) for name, runs in self.by_name.items())

    @cached_property
    def _later_runs(self) -> dict[str, Runs]:
        """By names such as `op#1:output:0`, each as a tensor of its own."""
        return {self._golden.tensor[row]: {0: row} for row in self.rows if self._golden.run[row]}

    @cached_property
    def by_origin(self) -> dict[str, Runs]:
        """Where several outputs stand for one tensor, the op that computed it wins over later conversions."""
        golden = self._golden
        found: dict[str, Runs] = {}
        for row in self.rows:
            if golden.origin[row] and golden.io[row] == "output":
                found.setdefault(golden.origin[row], self.by_name[golden.name[row]])
        return found

    @cached_property
    def by_alias(self) -> dict[str, list[int]]:
        aliases = self._golden.aliases
        return grouped((aliases[row], row) for row in self.rows if aliases[row])

    def named(self, name: str, is_file_safe: bool, *, is_listed: bool = False) -> Runs | None:
        """Either side may be spelt as in a file name, which several real names can share."""
        golden = self._golden
        runs = self.by_name.get(name) or (self._later_runs.get(name) if self.has_repeats else None)
        if runs and not self._rivals:
            return runs
        spelling = file_safe(name)
        if runs is None and not self._rivals and self._is_all_file_safe and (runs := self.by_name.get(spelling)):
            return runs  # the usual case, which needs no second index
        is_settled = runs is not None and (name != spelling or is_listed)  # by a dot that survived, or by the user
        if runs is None:
            similar = self._by_file_name.get(spelling, [])
            if not is_file_safe:
                similar = [runs for runs in similar if golden.file_safe[first_row(runs)]]
            if len(similar) > 1:
                names = some(golden.tensor[first_row(runs)] for runs in similar)
                message = f"The golden is ambiguous: {names} are all spelt {spelling} in file names."
                raise AmbiguousError(message, map(first_row, similar))
            runs = similar[0] if similar else None
        if runs and spelling in self._rivals and not is_settled and golden.file_safe[first_row(runs)]:
            path, rivals = golden.table["path"].iloc[first_row(runs)], some(sorted(self._rivals[spelling]))
            raise AmbiguousError(f"{path} is ambiguous: {rivals} are all spelt so in file names.", runs.values())
        return runs

    def pair(self, row: int, runs: Runs, name: str = "") -> Pair | None:
        """The row with its own run among these. `name` is the golden's real spelling, if that is better known."""
        actual, golden, note = self._actual, self._golden, ""
        run = actual.run[row]
        if run != actual.wanted_run[row] and golden.io[first_row(runs)] != "input":
            run = actual.wanted_run[row]
        if run not in runs:
            if list(runs) != [0]:
                return None
            if not (row in actual.wanted.listed and golden.run[runs[0]] > 0):
                if golden.place[runs[0]].step is not None or self.has_repeats:
                    return None
                note = "the golden has one run of this op, so each run was paired with it"
            run = 0
        name = tensor_name(*split_tensor_name(name), run) if name and run else name
        return Pair(View(row), View(runs[run]), name or golden.tensor[runs[run]], note)

    def pair_by_alias(self, row: int, other: int, rule: str) -> Pair:
        """`rule` is for `reason`, which need not say it if the two names are alike."""
        own, name = self._actual.tensor[row], self._golden.tensor[other]
        if file_safe(name) == file_safe(own):
            return Pair(View(row), View(other), own if self._golden.file_safe[other] else name)
        return Pair(View(row), View(other), name, f"paired with {name} {rule}".strip())


def _rival_spellings(actual: Side) -> dict[str, set[str]]:
    """The user's own choice is no rival."""
    names = {names[0] for names in actual.wanted.names if names}
    for model in set(actual.models.values()):
        names.update(link.golden_tensor for link in model.links.values())
    names -= actual.wanted.overruled
    spelt = grouped((file_safe(name), name) for name in names)
    return {spelling: set(rivals) for spelling, rivals in spelt.items() if len(rivals) > 1}
