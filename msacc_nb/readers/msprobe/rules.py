"""What msprobe's ways of dumping mean for pairing."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from msacc_nb.readers.common.folder import Selection
from msacc_nb.readers.msprobe.names import ACL_GRAPH, parse_call, parse_leaf
from msacc_nb.readers.rules import Absence, Needs, Rule, Side
from msacc_nb.tables import ROOT, grouped, natural_key, split_tensor_name


class InferredEdges(Rule):
    """Its edges are inferred from statistics, and reach across views: a producer of another shape is no golden."""

    def __init__(self, actual: Side) -> None:
        super().__init__(actual)
        if "msprobe_name" not in actual.table:
            return
        shapes = {name: form.shape for name, form in zip(actual.name, actual.form, strict=True)}
        for row, names in enumerate(actual.wanted.names):
            is_by_producer = names and names[-1] not in (actual.name[row], actual.origin[row])
            if is_by_producer and shapes.get(names[-1], actual.form[row].shape) != actual.form[row].shape:
                actual.wanted.names[row] = names[:-1]


class ModuleCalls(Rule):
    """A module's name ends in the number of its call, which counts the model's passes when it decodes."""

    def applies(self) -> bool:
        for side in (self.actual, self.golden):
            if "msprobe_name" in side.table and all(parse_call(op).is_module for op in set(side.op)):
                parts = (op.rpartition(".") for op in side.op)
                side.calls = [(op, int(run)) if run.isdecimal() else (op + dot + run, 0) for op, dot, run in parts]
        return False


class AclGraphAgainstEager(Rule):
    LISTED_BY = "paired by its place among the call's tensors"

    def applies(self) -> bool:
        self._is_actual_eager = ACL_GRAPH not in self.actual.texts("dumper")
        return self._is_actual_eager == (ACL_GRAPH in self.golden.texts("dumper"))

    def listed(self) -> Iterator[tuple[str, str]]:
        """Under ACL graphs, msprobe counts only the tensors among a call's arguments, where it otherwise counts all."""
        theirs = _positional(self.golden)
        for key, names in _positional(self.actual).items():
            if len(theirs.get(key, ())) == len(names):
                yield from ((name, other) for name, other in zip(names, theirs[key], strict=True) if name != other)

    def review_absence(self, absence: Absence) -> Absence:
        name, value = (column[absence.row] for column in self._golden_columns)
        if self._is_actual_eager and name.startswith("Module.__root__."):
            return absence._replace(excuse="an eager dump has no call for the whole model")
        if not self._is_actual_eager and (value or ".parameters." in name):
            return absence._replace(excuse="a dump under ACL graphs has no parameters and no Python numbers")
        return absence

    @cached_property
    def _golden_columns(self) -> tuple[list[str], list[str]]:
        return self.golden.texts("msprobe_name"), self.golden.texts("value")


class AgainstRecording(Rule):
    """A recording names a module by its path alone. A replay's also has the calls of some functions."""

    LISTED_BY = "paired by its call and its place among the call's tensors"

    def needs(self, selection: Selection) -> Needs:
        calls = set(self.actual.op) if "msprobe_name" in self.actual.table else set()
        return Needs(patterns={ROOT, *(_recorded_call(call).partition("#")[0] for call in calls)} if calls else ())

    def applies(self) -> bool:
        return "msprobe_name" in self.actual.table and ROOT in self.golden.op

    def listed(self) -> Iterator[tuple[str, str]]:
        actual, golden = self.actual, self.golden
        slots = grouped((split_tensor_name(name)[:2], name) for name in dict.fromkeys(golden.tensor))
        labels = zip(golden.tensor, golden.texts("label"), strict=True)
        by_label = {
            (*split_tensor_name(name)[:2], label.removeprefix("kwargs.") or "0"): name for name, label in labels
        }
        # Where one side calls a function more often, the numbers say nothing.
        counts = [Counter(parse_call(op)[1:] for op in set(side.op)) for side in (actual, golden)]
        pairs = dict.fromkeys(actual.name, "")  # else an input would follow its producer, across any transposition
        for (call, io), names in _positional(actual).items():
            if parse_call(call).is_module:
                pairs |= dict(zip(names, slots.get((_recorded_call(call), io), ()), strict=False))
        for name, spelling in set(zip(actual.name, actual.texts("msprobe_name"), strict=True)):
            if not (leaf := parse_leaf(spelling)) or leaf.group == "parameters":
                continue
            if (kind := parse_call(leaf.call)).is_module or counts[0][kind[1:]] == counts[1][kind[1:]]:
                keys = (leaf.key, leaf.key.removeprefix("0."))  # msprobe puts any result in a tuple
                found = (by_label.get((_recorded_call(leaf.call), leaf.io, key)) for key in keys)
                pairs[name] = next(filter(None, found), pairs[name])
        return iter(pairs.items())


def _recorded_call(name: str) -> str:
    """
    >>> _recorded_call("Module.layers.0.Block.forward.2"), _recorded_call("Torch.mm.0.forward")
    ('layers.0#2', 'Torch.mm.0.forward')
    """
    call, run = parse_call(name), name.rpartition(".")[2]
    if not call.is_module or call.direction != "forward":
        return name
    return (call.module_path.removesuffix(".") or ROOT) + f"#{run}" * (run.isdecimal() and run != "0")


def _positional(side: Side) -> dict[tuple[str, str], list[str]]:
    """The tensors with no keyword among each call's inputs, and among its outputs."""
    found: dict[tuple[str, str], dict[str, str]] = {}
    for name, spelling, value in set(zip(side.name, side.texts("msprobe_name"), side.texts("value"), strict=True)):
        if not value and (leaf := parse_leaf(spelling)) and leaf.key.replace(".", "").isdigit():
            found.setdefault((leaf.call, leaf.io), {})[leaf.key] = name
    return {key: [names[leaf] for leaf in sorted(names, key=natural_key)] for key, names in found.items()}
