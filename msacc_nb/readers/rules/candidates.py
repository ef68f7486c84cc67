"""Find a golden by name, where either side may be spelt as in a file name, which several real names can share."""

from collections.abc import Iterable

from msacc_nb.errors import some
from msacc_nb.pairing.golden_index import Runs, Shelf, first_row
from msacc_nb.readers.rules.side import Side
from msacc_nb.readers.rules.wanted import Wishes
from msacc_nb.tables.names import file_safe


class AmbiguousError(Exception):
    """Several goldens fit, or one fits several tensors. It costs the row, not the run."""

    def __init__(self, message: str, rows: Iterable[int]) -> None:
        super().__init__(message)
        self.rows = tuple(rows)
        """The goldens in question."""


class Speller:
    def __init__(self, actual: Side, golden: Side, wishes: Wishes) -> None:
        self._golden = golden
        self._is_all_file_safe = all(golden.file_safe) and not any("." in op or " " in op for op in golden.op)
        self._rivals = _rival_spellings(actual, wishes) if any(golden.file_safe) else {}

    def find(self, name: str, is_file_safe: bool, shelf: Shelf, *, is_chosen: bool = False) -> Runs | None:
        golden = self._golden
        runs = shelf.by_name.get(name) or (shelf.later_runs.get(name) if shelf.has_repeats else None)
        if runs and not self._rivals:
            return runs
        spelling = file_safe(name)
        if runs is None and not self._rivals and self._is_all_file_safe and (runs := shelf.by_name.get(spelling)):
            return runs  # the usual case, which needs no second index
        is_settled = runs is not None and (name != spelling or is_chosen)  # by a dot that survived, or by the user
        if runs is None:
            similar = shelf.by_file_name.get(spelling, [])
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


def _rival_spellings(actual: Side, wishes: Wishes) -> dict[str, set[str]]:
    """The spellings that stand for several tensors of the original model. The user's own choice is no rival."""
    names = {names[0] for names in wishes.names if names}
    for model in set(actual.models.values()):
        names.update(link.golden_tensor for link in model.links.values())
    names -= wishes.overruled
    if len(set(map(file_safe, names))) == len(names):
        return {}
    spelt: dict[str, set[str]] = {}
    for name in names:
        spelt.setdefault(file_safe(name), set()).add(name)
    return {spelling: rivals for spelling, rivals in spelt.items() if len(rivals) > 1}
