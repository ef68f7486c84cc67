"""Read no more of the golden than the ops chosen with `op=` need."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from msacc_nb.errors import DumpError, PathNotFoundError
from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.dump import Dump, read_selection
from msacc_nb.readers.graphs.models import Models
from msacc_nb.readers.rules import WHOLE_GOLDEN, Rule, Side
from msacc_nb.tables import file_safe, split_tensor_name


def read_golden(golden: Dump, selection: Selection, actual: Side, rules: list[Rule], graphs: Models | None) -> Side:
    """`graphs` are the golden's own. All of it is read wherever a file that was passed over could change a pair."""
    needs = [rule.needs(selection) for rule in rules] if selection.ops else [WHOLE_GOLDEN]
    related = Selection(ops=[pattern for need in needs for pattern in need.patterns])
    aliased = (op for op, alias in zip(actual.op, actual.aliases, strict=True) if alias)  # any op may have an alias
    if WHOLE_GOLDEN not in needs and all(map(related.has_op, aliased)):
        ops = _ops_of(chain(*set(actual.wanted.names), *(need.tensors for need in needs)))
        patterns = (*(selection.ops or ()), *(related.ops or ()))
        narrowed = replace(selection, ops=patterns, file_safe_ops=ops | _holders(ops, graphs))
        try:
            side = Side(read_selection(golden, narrowed))
            if side.size and _is_enough(side, actual, graphs):
                return side
        except PathNotFoundError:
            raise
        except DumpError:
            pass  # none of them is there, and the error should show what is
    return Side(read_selection(golden, replace(selection, ops=None)))


def _ops_of(tensors: Iterable[str]) -> set[str]:
    return {file_safe(split_tensor_name(name)[0]) for name in tensors}


def _holders(ops: set[str], graphs: Models | None) -> set[str]:
    """The ops of the golden's build that hold these ops' tensors."""
    links = (link for model in (graphs.all if graphs else ()) for link in model.links.values())
    return {file_safe(link.op.op) for link in links if not ops.isdisjoint(_ops_of([link.golden_tensor]))}


def _is_enough(golden: Side, actual: Side, graphs: Models | None) -> bool:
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
    return not actual.wanted.fixed and all(
        name in names and (io == "input" or told.get(name, "") == origin) for name, origin, io in rows
    )
