"""Read a pickle as plain data. Whatever it would import or call comes back as a description, and is never run.

`pickle.Unpickler` with a strict `find_class` runs no code either, but a few bytes can still make it allocate
gigabytes or overflow the C stack.
"""

import pickletools
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Name:
    """Something that the pickle would import, such as `torch.FloatStorage`."""

    dotted: str


@dataclass(eq=False)
class Call:
    """A call that the pickle would make."""

    function: str
    arguments: tuple[Any, ...]


_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE", "SHORT_BINSTRING"}
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


def read_pickle(data: bytes) -> Any:
    """A persistent id stands for itself. Raise ValueError if the pickle is damaged or builds other objects.

    >>> read_pickle(b"cos\\nsystem\\nX\\x02\\x00\\x00\\x00ls\\x85R.")
    Call(function='os.system', arguments=('ls',))
    """
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.step(opcode.name, argument)
        return machine.stack.pop()
    except (LookupError, AttributeError, TypeError, OverflowError):
        raise ValueError("its pickle is damaged") from None


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, code: str, argument: Any) -> None:
        stack = self.stack
        if code in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif code in _LITERALS or code in _CONSTANTS:
            stack.append(_CONSTANTS.get(code, argument))
        elif code in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif code == "MARK":
            self._marks.append(len(stack))
        elif code.startswith(("TUPLE", "APPEND", "SETITEM")):
            self._collect(code)
        elif code in ("EMPTY_LIST", "EMPTY_DICT"):
            stack.append([] if code == "EMPTY_LIST" else {})
        elif code == "GLOBAL":
            stack.append(Name(argument.replace(" ", ".")))
        elif code == "STACK_GLOBAL":
            stack[-2:] = [Name(".".join(stack[-2:]))]
        elif code in ("REDUCE", "NEWOBJ"):
            call = Call(stack[-2].dotted, tuple(stack[-1][:16]))
            stack[-2:] = [{} if call.function == "collections.OrderedDict" and not call.arguments else call]
        elif code == "BUILD":
            stack.pop()  # an object's attributes, such as a state dict's version numbers
        elif code not in ("PROTO", "FRAME", "BINPERSID", "STOP"):
            raise ValueError(f"its pickle holds more than tensors (opcode {code})")

    def _collect(self, code: str) -> None:
        start = len(self.stack) - _COUNTS[code] if code in _COUNTS else self._marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        if code.startswith("TUPLE"):
            self.stack.append(tuple(items))
        elif code.startswith("APPEND"):
            self.stack[-1].extend(items)
        elif all(isinstance(key, str | int) for key in items[::2]):  # hashing a nested key has no bound
            self.stack[-1].update(zip(map(str, items[::2]), items[1::2], strict=True))
        else:
            raise ValueError("its pickle holds a dict whose keys are neither text nor numbers")
