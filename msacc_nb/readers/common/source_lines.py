"""Pick the user's own line out of a call stack."""

from collections.abc import Iterable


def users_line(frames: Iterable[tuple[str, str, str]]) -> str:
    """The first (file, line, code) outside installed packages, as the `source` column holds it.

    >>> users_line([("/env/site-packages/nn.py", "9", "f()"), ("net.py", "22", "  x = self.bn(x)")])
    'net.py:22: x = self.bn(x)'
    """
    for file, line, code in frames:
        if "site-packages" not in file and "dist-packages" not in file:
            return f"{file}:{line}: {code.strip()}"
    return ""
