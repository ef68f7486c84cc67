"""Read no more of the golden than the ops chosen with `op=` need."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msacc_nb.errors import DumpError, PathNotFoundError
from msacc_nb.readers.amct.rules import Quantisation
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.dump import Dump, read_selection
from msacc_nb.readers.graphs.models import Models
from msacc_nb.readers.rules.side import Side
from msacc_nb.readers.rules.wanted import Wishes
from msacc_nb.tables.names import file_safe, split_tensor_name

_NUMBERED = re.compile(r"([^*?\[]*-op)[0-9]+", re.DOTALL)


def read_golden(
    golden: Dump, selection: Selection, actual: Side, wishes: Wishes, quantisation: Quantisation, graphs: Models | None
) -> Side:
    """`graphs` are the golden's own. All of it is read wherever a file that was passed over could change a pair."""
    if selection.ops and _goes_by_names(actual, quantisation):
        tensors = {name for names in set(wishes.names) for name in names} | set(_due(selection, quantisation))
        ops = _ops_of(tensors)
        stems = {file_safe(match[1]) for op in set(actual.op) if (match := _NUMBERED.fullmatch(op))}
        families = [f"{stem.replace('_', '?')}*" for stem in stems]  # either side may know the real spelling
        narrowed = replace(selection, ops=(*selection.ops, *families), file_safe_ops=ops | _holders(ops, graphs))
        try:
            side = Side(read_selection(golden, narrowed))
            if side.size and _is_enough(side, actual, wishes, graphs):
                return side
        except PathNotFoundError:
            raise
        except DumpError:
            pass  # none of them is there, and the error should show what is
    return Side(read_selection(golden, replace(selection, ops=None)))


def _goes_by_names(actual: Side, quantisation: Quantisation) -> bool:
    """A guess is checked against the golden's next op. Of aliases, only MindSpore's keep the start of the name."""
    if "value_name" in actual.table or any(found.guess for found in quantisation.counterparts.values()):
        return False
    return all(_NUMBERED.fullmatch(op) for op, alias in zip(actual.op, actual.aliases, strict=True) if alias)


def _due(selection: Selection, quantisation: Quantisation) -> Iterator[str]:
    """The goldens of the graph's chosen ops, so that one which left no dump is still reported missing."""
    for scope in quantisation.scopes.values():
        for tensor, link in scope.model.links.items() if scope.model else ():
            if selection.has_op(link.op.op):
                yield from scope.golden_names(tensor, link)


def _ops_of(tensors: Iterable[str]) -> set[str]:
    return {file_safe(split_tensor_name(name)[0]) for name in tensors}


def _holders(ops: set[str], graphs: Models | None) -> set[str]:
    """The ops of the golden's build that hold these ops' tensors."""
    links = (link for model in (graphs.all if graphs else ()) for link in model.links.values())
    return {file_safe(link.op.op) for link in links if not ops.isdisjoint(_ops_of([link.golden_tensor]))}


def _is_enough(golden: Side, actual: Side, wishes: Wishes, graphs: Models | None) -> bool:
    """In another build, an op that was not opened may hold a tensor under a name that only its header gives."""
    told = {name: origin for name, origin in zip(golden.name, golden.origin, strict=True) if origin}
    if not told:
        return True
    if graphs:
        return all(
            any(name in model.links and model.links[name].golden_tensor == origin for model in graphs.all)
            for name, origin in told.items()
        )
    names, rows = set(golden.name), zip(actual.name, actual.origin, actual.io, strict=True)
    return not wishes.pinned and all(
        name in names and (io == "input" or told.get(name, "") == origin) for name, origin, io in rows
    )
