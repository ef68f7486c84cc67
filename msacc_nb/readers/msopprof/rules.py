"""A kernel's input and tiling files may lie among its goldens, and are not missing from its outputs."""

from msacc_nb.readers.rules import Absence, Rule


class KernelOperands(Rule):
    def applies(self) -> bool:
        stems = (stem for stems in set(self.actual.texts("operand_files")) for stem in stems.split("/"))
        self._names = {f"{stem}:output:0" for stem in stems if stem}
        return bool(self._names)

    def review_absence(self, absence: Absence) -> Absence:
        return absence._replace(excuse="") if absence.name in self._names else absence
