"""Tensor names: `op:io:slot`, with `#n` after the op for its later runs in one step."""

import re

ROOT = "(root)"
"""The op that stands for the whole model in a recording."""

_TENSOR = re.compile(r"(.+):(input|output):([0-9]{1,9})", re.DOTALL)
_NUMBER = re.compile(r"([0-9]{1,30})")


def tensor_name(op: str, io: str, slot: int, run: int = 0) -> str:
    """
    >>> tensor_name("conv", "output", 0), tensor_name("conv", "input", 1, run=2)
    ('conv:output:0', 'conv#2:input:1')
    """
    return f"{op}#{run}:{io}:{slot}" if run else f"{op}:{io}:{slot}"


def split_tensor_name(name: str) -> tuple[str, str, int]:
    """(op, io, slot). Any other text is an op's name, standing for its output 0.

    >>> split_tensor_name("a:b:input:1"), split_tensor_name("conv")
    (('a:b', 'input', 1), ('conv', 'output', 0))
    """
    match = _TENSOR.fullmatch(name)
    return (match[1], match[2], int(match[3])) if match else (name, "output", 0)


def natural_key(name: str) -> tuple[str | int, ...]:
    """Sorts layer2 before layer10."""
    parts = _NUMBER.split(name)
    parts[1::2] = map(int, parts[1::2])
    return tuple(parts)


def file_safe(name: str) -> str:
    """An op's name as it is spelt in file names.

    >>> file_safe("/layer 1/conv.0")
    '_layer_1_conv_0'
    """
    return name.replace("/", "_").replace(".", "_").replace("\\", "_").replace(" ", "_")


def producer_of(tensor: str) -> str:
    """The op of an output's name, and "" for any other."""
    return tensor.rpartition(":output:")[0]
