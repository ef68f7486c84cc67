"""What the command prints. Names come from data files, so their control characters never reach the terminal."""

import os
import re
import sys
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FLAGS = {"graph": "-f", "golden_graph": "-cf", "quant": "-q", "mapping": "--pairs", "rename": "--rename"}
_FLAGS |= {"inputs": "--inputs", "step": "--step"}
_ARGUMENT = re.compile(rf"(?<= )({'|'.join(_FLAGS)})=(?=[\s.,;]|$)")


def in_flags(text: str) -> str:
    """The library's advice, with the command's flags for its arguments.

    >>> in_flags("If the op was fused, pass graph=.")
    'If the op was fused, pass -f.'
    """
    return _ARGUMENT.sub(lambda match: _FLAGS[match[1]], text)


def say(text: str) -> None:
    _print(text, sys.stdout)


def complain(text: str) -> None:
    _print(f"msacc-nb: {in_flags(text)}", sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    encoding = getattr(stream, "encoding", None) or "utf-8"
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    try:
        print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # as under `| head`: the files and the exit code still matter
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
