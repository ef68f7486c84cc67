"""Keep text that a spreadsheet would run as a formula as text, in a way that can be undone."""

import re

# A spreadsheet set to semicolons starts a new cell at one, whatever the quoting.
_RISKY = re.compile(r"(^|;)(?=['\s]*[=+\-@%])")
_GUARD = re.compile(r"(^|;)'(?=['\s]*[=+\-@%])")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|-inf", re.IGNORECASE)


def guarded(text: str) -> str:
    """
    >>> guarded("=1+1"), guarded("a;@b"), guarded("a-b")
    ("'=1+1", "a;'@b", 'a-b')
    """
    return _RISKY.sub(r"\1'", text)


def guarded_unless_number(text: str) -> str:
    """
    >>> guarded_unless_number("-1.5e-3"), guarded_unless_number("-1+2")
    ('-1.5e-3', "'-1+2")
    """
    return text if _NUMBER.fullmatch(text) else guarded(text)


def unguarded(text: str) -> str:
    """
    >>> unguarded(guarded("'=1")), unguarded("'quoted'")
    ("'=1", "'quoted'")
    """
    return _GUARD.sub(r"\1", text) if "'" in text else text
