"""Read a pickle as plain data. Whatever it would import or call comes back as a description, and is never run.

`pickle.Unpickler` with a strict `find_class` runs no code either, but a few bytes can still make it allocate
gigabytes or overflow the C stack.
"""

import pickletools
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

_MAX_ARGUMENTS = 256


@dataclass(frozen=True)
class Name:
    """Something that the pickle would import, such as `torch.FloatStorage`."""

    dotted: str


@dataclass(eq=False)
class Construction:
    """A call that the pickle would make, and what it would then put into the object."""

    function: str
    arguments: tuple[Any, ...]
    items: dict[Any, Any] = field(default_factory=dict, repr=False)
    """Of a subclass of dict, or by position those of a subclass of list."""
    state: Any = field(default=None, repr=False)


class Pickle(NamedTuple):
    root: Any
    persistent_ids: list[Any]
    """In `root`, each stands for itself."""


_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_LITERALS = {
    opcode.name
    for opcode in pickletools.opcodes
    if opcode.arg and any(word in opcode.name for word in ("INT", "LONG", "FLOAT", "UNICODE", "STRING", "BYTE"))
} - {"LONG_BINGET", "LONG_BINPUT"}
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_COLLECTORS = {*_COUNTS, "TUPLE", "APPENDS", "SETITEMS", "ADDITEMS", "FROZENSET", "LIST", "POP_MARK"}


def read_pickle(data: bytes | BinaryIO) -> Pickle:
    """A file is left just after the pickle's end. Raise ValueError if the pickle is damaged.

    >>> read_pickle(b"cos\\nsystem\\nX\\x02\\x00\\x00\\x00ls\\x85R.").root
    Construction(function='os.system', arguments=('ls',))
    """
    machine = _Machine()
    try:
        for opcode, argument, _ in pickletools.genops(data):
            machine.step(opcode.name, argument)
        return machine.result()
    except LookupError, AttributeError, TypeError, OverflowError:
        raise ValueError("its pickle is damaged") from None


class _Machine:
    def __init__(self) -> None:
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._persistent_ids: list[Any] = []

    def result(self) -> Pickle:
        if len(self._stack) != 1 or self._marks:
            raise ValueError("its pickle is damaged")
        return Pickle(self._stack[0], self._persistent_ids)

    def step(self, code: str, argument: Any) -> None:
        stack = self._stack
        if code in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            self._memo[len(self._memo) if argument is None else argument] = stack[-1]
        elif code in _LITERALS or code in _CONSTANTS:
            stack.append(_CONSTANTS.get(code, argument))
        elif code in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif code == "MARK":
            self._marks.append(len(stack))
        elif code in _COLLECTORS:
            self._collect(code)
        elif code in ("EMPTY_LIST", "EMPTY_SET", "EMPTY_DICT"):
            stack.append({} if code == "EMPTY_DICT" else [])
        elif code == "GLOBAL":
            stack.append(Name(argument.replace(" ", ".")))
        elif code == "STACK_GLOBAL":
            stack[-2:] = [Name(".".join(stack[-2:]))]
        elif code in ("REDUCE", "NEWOBJ"):
            stack[-2:] = [_called(stack[-2], stack[-1])]
        elif code == "NEWOBJ_EX":
            stack[-3:] = [_called(stack[-3], (*stack[-2][:_MAX_ARGUMENTS], stack[-1]))]
        elif code == "BUILD":
            state = stack.pop()
            if isinstance(stack[-1], Construction):  # a state dict's is only its version numbers
                stack[-1].state = state
        elif code == "BINPERSID":
            self._persistent_ids.append(stack[-1])
        elif code == "POP":
            stack.pop()
        elif code not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle has the opcode {code}, which torch.save does not write")

    def _collect(self, code: str) -> None:
        start = len(self._stack) - _COUNTS[code] if code in _COUNTS else self._marks.pop()
        items = self._stack[start:]
        del self._stack[start:]
        if code.startswith(("TUPLE", "FROZENSET", "LIST")):
            self._stack.append(tuple(items))
        elif code != "POP_MARK":
            target = self._stack[-1].items if isinstance(self._stack[-1], Construction) else self._stack[-1]
            if code.startswith("SETITEM"):
                for key, value in zip(items[::2], items[1::2], strict=True):
                    target[_key_text(key) or f"key {len(target)}"] = value
            elif isinstance(target, dict):
                target.update(enumerate(items, len(target)))
            else:
                target.extend(items)


def _called(function: Name | Construction, arguments: tuple[Any, ...]) -> Any:
    name = function.dotted if isinstance(function, Name) else function.function
    if name == "collections.OrderedDict" and not arguments:
        return {}
    if name.endswith(".getattr") and len(arguments) == 2 and isinstance(arguments[0], Name):  # a class's method
        return Name(f"{arguments[0].dotted[:200]}.{_key_text(arguments[1])[:200]}")
    return Construction(name, tuple(arguments[:_MAX_ARGUMENTS]))


def _key_text(key: Any) -> str:
    """Empty for a key that nests, since hashing or printing one has no bound."""
    parts = key[:8] if isinstance(key, tuple) else (key,)
    return ",".join(map(str, parts)) if all(isinstance(part, str | int | float | None) for part in parts) else ""
