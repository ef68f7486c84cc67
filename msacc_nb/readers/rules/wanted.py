"""The names under which each actual row looks for its golden."""

from collections.abc import Callable
from functools import cached_property

from msacc_nb.core.form import Shape
from msacc_nb.pairing.listed import Chosen
from msacc_nb.readers.amct.float_names import Counterpart
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.names import split_tensor_name, tensor_name


class Wishes:
    def __init__(
        self, side: Side, chosen: Chosen, rename: Callable[[str], str] | None, counterparts: dict[int, Counterpart]
    ) -> None:
        self._side = side
        self.pinned: set[int] = set()
        """The rows whose golden the user named. No rule of ours overrides that."""
        self.chosen: set[int] = set()
        """Of those, the ones that were named one by one."""
        self.overruled: set[str] = set()
        """The names that those rows would have looked for."""
        self.notes: dict[int, str] = {}
        self.names = [self._implied(row) for row in range(side.size)]
        """Best first. The row's own name is left out if it is known to mean another tensor in the golden."""
        for row, counterpart in counterparts.items():
            self.names[row] = counterpart.names
        if rename:
            self._rename(rename)
        self.pin(chosen)

    def pin(self, chosen: Chosen, note: str = "") -> None:
        """With a `note`, the pairs come from a rule of ours: `reason` names it, and it yields to the user's."""
        side = self._side
        for row in range(side.size) if chosen else ():
            golden = chosen.golden_of(side, row)
            if golden is None and side.relation[row] == "inserted":
                golden = chosen.for_output(side, row, side.name[row])
            if golden is not None and not (note and row in self.pinned):
                self.overruled.update(name for name in self.names[row] if name != golden)
                if note:
                    self.notes[row] = note
                self.names[row] = (golden,) if golden else ()
                self.chosen.add(row)
                self.pinned.add(row)

    def _rename(self, rename: Callable[[str], str]) -> None:
        renamed = {names: tuple(_renamed(name, rename) for name in names) for names in set(self.names)}
        for row, names in enumerate(self.names):
            if renamed[names] != names:
                self.names[row] = renamed[names]
                self.pinned.add(row)

    def _implied(self, row: int) -> tuple[str, ...]:
        side = self._side
        own, origin = side.name[row], side.origin[row]
        if origin == own:
            return (own,)
        own_names = () if self.is_misnamed(row) else (own,)
        if side.io[row] == "output":
            return (origin, *own_names) if origin else own_names
        if origin:
            return (*own_names, origin)
        fed_by = side.producers[row]
        if fed_by is None or len(fed_by) != 1 or side.no_origin[row]:
            return own_names
        shape = side.form[row].shape
        return (*own_names, *fed_by) if self._inferred_shapes.get(fed_by[0], shape) == shape else own_names

    @cached_property
    def _inferred_shapes(self) -> dict[str, Shape | None]:
        """msprobe's edges are inferred from statistics, and so reach across views and transposes."""
        side = self._side
        return (
            {name: form.shape for name, form in zip(side.name, side.form, strict=True)}
            if "msprobe_name" in side.table
            else {}
        )

    def is_misnamed(self, row: int) -> bool:
        """A fused op often bears its first member's name, and that member's golden is another tensor."""
        side = self._side
        origins, op = side.origins[row], side.op[row]
        if side.io[row] == "input":
            return origins is not None and op in origins and len(set(origins)) > 1
        if origins is None or (not len(origins) and side.relation[row] != "inserted"):
            return side.origin[row] not in ("", side.name[row])
        return op in origins and side.origin[row] != side.name[row]


def _renamed(name: str, rename: Callable[[str], str]) -> str:
    op, io, slot = split_tensor_name(name)
    return tensor_name(str(rename(op) or op), io, slot)
