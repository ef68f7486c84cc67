"""Keep text that a spreadsheet would run as a formula as text, in a way that can be undone."""

import re

# A spreadsheet set to semicolons starts a new cell at one, whatever the quoting.
_RISKY = re.compile(r"(^|;)(?=['\s]*[=+\-@%])")
_GUARD = re.compile(r"(^|;)'(?=['\s]*[=+\-@%])")


def guarded(text: str) -> str:
    """
    >>> guarded("=1+1"), guarded("a;@b"), guarded("a-b")
    ("'=1+1", "a;'@b", 'a-b')
    """
    return _RISKY.sub(r"\1'", text)


def unguarded(text: str) -> str:
    """
    >>> unguarded(guarded("'=1")), unguarded("'quoted'")
    ("'=1", "'quoted'")
    """
    return _GUARD.sub(r"\1", text) if "'" in text else text
