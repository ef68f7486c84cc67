"""What a recording's keys mean for pairing."""

from collections.abc import Iterator

from msacc_nb.readers.rules import Rule
from msacc_nb.tables import ROOT, tensor_name


class ModelInputs(Rule):
    """A user's own dump names an input as the model's `forward` does, where a recording numbers it."""

    LISTED_BY = "paired with the model's input of that name"

    def applies(self) -> bool:
        return ROOT in self.golden.op and "label" not in self.actual.table

    def listed(self) -> Iterator[tuple[str, str]]:
        golden, taken = self.golden, set(self.golden.op)
        columns = (golden.tensor, golden.io, golden.run, golden.texts("label"), golden.texts("parent"))
        for name, io, run, label, parent in zip(*columns, strict=True):
            if io == "input" and label and not parent and label not in taken:
                yield tensor_name(label, "output", 0, run), name
