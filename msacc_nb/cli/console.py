"""What the command prints. Names come from data files, so their control characters never reach the terminal."""

import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def say(text: str) -> None:
    _print(text, sys.stdout)


def complain(text: str) -> None:
    _print(f"msacc-nb: {text}", sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream)
