"""The user's rules for turning an op's name into its golden's."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from msacc_nb.errors import DumpError
from msacc_nb.readers.rules.side import Side
from msacc_nb.tables.names import split_tensor_name, tensor_name

_Rule = tuple[str | re.Pattern[str], str]
Rename = Callable[[str], str] | Mapping[str, str] | _Rule | Iterable[_Rule] | None


def apply_renaming(side: Side, rules: Rename) -> None:
    """Change the names that the rows want, and fix those that changed."""
    ops = {*side.op, *(split_tensor_name(origin)[0] for origin in side.origin if origin)} if rules else set()
    if not (rename := renamer(rules, ops)):
        return
    wanted = side.wanted
    renamed = {
        names: tuple(tensor_name(str(rename(op) or op), io, slot) for op, io, slot in map(split_tensor_name, names))
        for names in set(wanted.names)
    }
    wanted.fixed.update(row for row, names in enumerate(wanted.names) if renamed[names] != names)
    wanted.names = [renamed[names] for names in wanted.names]


def renamer(rules: Rename, names: Collection[str]) -> Callable[[str], str] | None:
    """A rule whose pattern is one of `names` renames just that op. Any other is a regular expression.

    >>> rename = renamer({"conv1": "stem", r"^model\\.": ""}, {"conv1", "conv10"})
    >>> rename("conv1"), rename("conv10"), rename("model.fc")
    ('stem', 'conv10', 'fc')
    """
    if rules is None or callable(rules):
        return rules
    pairs = _pairs(rules)
    exact = {pattern: new for pattern, new in pairs if pattern in names}
    try:
        patterns = [(re.compile(pattern), new) for pattern, new in pairs if pattern not in exact]
        for pattern, new in patterns:
            pattern.sub(new, "")
    except (re.error, IndexError) as error:
        raise DumpError(
            f"A rename rule is neither an op's name nor a regular expression ({error}): {rules!r}."
        ) from None

    def rename(name: str) -> str:
        if name in exact:
            return exact[name]
        for pattern, new in patterns:
            name = pattern.sub(new, name)
        return name

    return rename


def _pairs(rules: Any) -> list[_Rule]:
    pairs = list(rules.items() if isinstance(rules, Mapping) else rules) if isinstance(rules, Iterable) else [rules]
    if isinstance(rules, tuple | list) and len(pairs) == 2 and isinstance(pairs[0], str | re.Pattern):
        pairs = [pairs]
    for rule in pairs:
        is_pair = isinstance(rule, tuple | list) and len(rule) == 2
        if not (is_pair and isinstance(rule[0], str | re.Pattern) and (isinstance(rule[1], str) or callable(rule[1]))):
            raise DumpError(f"rename= takes a function, or a dict or list of (pattern, replacement), not {rules!r}.")
    return pairs
