"""The user's rules for turning an op's name into its golden's."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping

from msacc_nb.errors import DumpError

Rename = Callable[[str], str] | Mapping[str, str] | Iterable[tuple[str | re.Pattern[str], str]] | None


def renamer(rules: Rename, names: Collection[str]) -> Callable[[str], str] | None:
    """A rule whose pattern is one of `names` renames just that op. Any other is a regular expression.

    >>> rename = renamer({"conv1": "stem", r"^model\\.": ""}, {"conv1", "conv10"})
    >>> rename("conv1"), rename("conv10"), rename("model.fc")
    ('stem', 'conv10', 'fc')
    """
    if rules is None or callable(rules):
        return rules
    pairs = list(rules.items() if isinstance(rules, Mapping) else rules)
    exact = {pattern: new for pattern, new in pairs if pattern in names}
    try:
        patterns = [(re.compile(pattern), new) for pattern, new in pairs if pattern not in exact]
        for pattern, new in patterns:
            pattern.sub(new, "")
    except re.error as error:
        raise DumpError(
            f"The rename rule {error.pattern!r} is neither an op's name nor a regular expression: {error}."
        ) from None

    def rename(name: str) -> str:
        if name in exact:
            return exact[name]
        for pattern, new in patterns:
            name = pattern.sub(new, name)
        return name

    return rename
