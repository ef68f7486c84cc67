"""A view of one or more tensors, written as in NumPy and read one box at a time."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np

from msacc_nb.core.blocks import Box
from msacc_nb.core.form import Shape, check_shape, row_major_strides
from msacc_nb.core.layouts import LayoutError

ReadSource = Callable[[int, Box], np.ndarray]
"""Gives a box of the tensor of that number, in an array of its own."""

_SPARSE = 4  # a box is read with the elements between its own, unless they are this many times more
_FEW = 1 << 16
_ARITHMETIC = {"+": operator.add, "*": operator.mul}


@dataclass(frozen=True)
class Expression:
    """It takes the same slices, `reshape`, `transpose`, `+`, `*` and `-` as an array. Its text is what `parse` reads.

    >>> print(concat([source(0, (4, 6))[..., 2:], -source(1, (2, 4)).transpose(1, 0)], -1))
    concat([t0[:, 2:6], -t1.transpose(1, 0)], 1)
    """

    kind: str
    shape: Shape
    operands: tuple[Expression, ...] = ()
    numbers: Shape = ()

    def reshape(self, *shape: int) -> Expression:
        known = prod(length for length in shape if length != -1)
        shape = tuple(prod(self.shape) // max(known, 1) if length == -1 else length for length in shape)
        if prod(shape) != prod(self.shape) or min(shape, default=0) < 0:
            raise LayoutError(f"{list(self.shape)} cannot be reshaped to {list(shape)}")
        inner = self.operands[0] if self.kind == "reshape" else self
        return inner if shape == inner.shape else Expression("reshape", shape, (inner,))

    def transpose(self, *axes: int) -> Expression:
        if sorted(axes) != list(range(len(self.shape))):
            raise LayoutError(f"{list(axes)} is no order of the axes of {list(self.shape)}")
        if self.kind == "transpose":
            return self.operands[0].transpose(*(self.numbers[axis] for axis in axes))
        shape, long = tuple(self.shape[axis] for axis in axes), [axis for axis in axes if self.shape[axis] != 1]
        return self.reshape(*shape) if long == sorted(long) else Expression("transpose", shape, (self,), axes)

    def __getitem__(self, key: Any) -> Expression:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = parts.index(...) if ... in parts else len(parts)
        parts[gap : gap + 1] = [slice(None)] * (len(self.shape) - len(parts) + (... in parts))
        if len(parts) != len(self.shape) or any(not isinstance(part, slice) or part.step for part in parts):
            raise LayoutError(f"a view of {list(self.shape)} takes one range, with no step, for each axis")
        ranges = [range(length)[part] for length, part in zip(self.shape, parts, strict=True)]
        shape = tuple(map(len, ranges))
        return self if shape == self.shape else Expression("slice", shape, (self,), tuple(r.start for r in ranges))

    def __add__(self, other: Expression) -> Expression:
        return self._with("+", other)

    def __mul__(self, other: Expression) -> Expression:
        return self._with("*", other)

    def __neg__(self) -> Expression:
        return Expression("-", self.shape, (self,))

    def _with(self, sign: str, other: Expression) -> Expression:
        try:
            shape = np.broadcast_shapes(self.shape, other.shape)
        except ValueError:
            raise LayoutError(f"shapes differ in {list(self.shape)} {sign} {list(other.shape)}") from None
        return Expression(sign, shape, (*(self.operands if self.kind == sign else (self,)), other))

    def __str__(self) -> str:
        texts = [
            f"({one})" if one.kind in "+*-" and self.kind not in ("+", "concat") else str(one) for one in self.operands
        ]
        match self.kind:
            case "source":
                return f"t{self.numbers[0]}"
            case "reshape" | "transpose":
                return f"{texts[0]}.{self.kind}({', '.join(map(str, self.numbers or self.shape))})"
            case "slice":
                cuts = zip(self.numbers, self.shape, self.operands[0].shape, strict=True)
                ranges = (":" if count == length else f"{first}:{first + count}" for first, count, length in cuts)
                return f"{texts[0]}[{', '.join(ranges)}]"
            case "concat":
                return f"concat([{', '.join(texts)}], {self.numbers[0]})"
        return f"-{texts[0]}" if self.kind == "-" else f" {self.kind} ".join(texts)

    @property
    def computes(self) -> bool:
        """Whether it does more than move elements."""
        return self.kind in "+*-" or any(operand.computes for operand in self.operands)

    def read(self, box: Box, read_source: ReadSource) -> np.ndarray:
        match self.kind:
            case "source":
                return read_source(self.numbers[0], box)
            case "slice":
                start = tuple(map(operator.add, box.start, self.numbers, strict=True))
                return self.operands[0].read(Box(start, box.shape), read_source)
            case "transpose":
                back = [self.numbers.index(axis) for axis in range(len(self.shape))]
                inner = Box(*(tuple(numbers[axis] for axis in back) for numbers in box))
                return self.operands[0].read(inner, read_source).transpose(self.numbers)
            case "reshape":
                return self._reshaped(box, read_source)
            case "concat":
                parts = [part.read(inner, read_source) for part, inner in self._parts(box)]
                return np.concatenate(parts, self.numbers[0])
            case "-":
                return -self.operands[0].read(box, read_source)
        with np.errstate(all="ignore"):
            terms = (one.read(_broadcast(box, one.shape), read_source) for one in self.operands)
            return reduce(_ARITHMETIC[self.kind], terms)

    def read_flat(self, first: int, stop: int, read_source: ReadSource) -> np.ndarray:
        """These elements, in row-major order."""
        if self.kind == "reshape":
            return self.operands[0].read_flat(first, stop, read_source)
        parts = [self.read(box, read_source).ravel() for box in _boxes_between(self.shape, first, stop)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _reshaped(self, box: Box, read_source: ReadSource) -> np.ndarray:
        steps = row_major_strides(self.shape)
        first = sum(map(operator.mul, box.start, steps, strict=True))
        span = 1 + sum((length - 1) * step for length, step in zip(box.shape, steps, strict=True))
        if span > max(_SPARSE * prod(box.shape), _FEW):
            axis = next(axis for axis, length in enumerate(box.shape) if length > 1)
            start, middle, stop = (box.start[axis] + box.shape[axis] * half // 2 for half in range(3))
            halves = _cut(box, axis, start, middle), _cut(box, axis, middle, stop)
            return np.concatenate([self._reshaped(half, read_source) for half in halves], axis)
        flat = self.read_flat(first, first + span, read_source)
        if span == prod(box.shape):
            return flat.reshape(box.shape)
        return np.lib.stride_tricks.as_strided(flat, box.shape, [step * flat.strides[0] for step in steps])

    def _parts(self, box: Box) -> Iterator[tuple[Expression, Box]]:
        (axis,) = self.numbers
        start = box.start[axis]
        for part in self.operands:
            first, stop = max(start, 0), min(start + box.shape[axis], part.shape[axis])
            if first < stop:
                yield part, _cut(box, axis, first, stop)
            start -= part.shape[axis]


def source(number: int, shape: Shape) -> Expression:
    return Expression("source", shape, numbers=(number,))


def concat[T: (Expression, np.ndarray)](parts: Sequence[T], axis: int) -> T:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, axis)
    return _joined(parts, axis)


def _joined(parts: Sequence[Any], axis: int) -> Any:
    first = parts[0]
    axis = range(len(first.shape))[axis]
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise LayoutError(f"{[list(part.shape) for part in parts[:8]]} cannot be joined on axis {axis}")
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return Expression("concat", shape, tuple(parts), (axis,))


@lru_cache(maxsize=4096)
def parse(text: str, shapes: tuple[Shape, ...]) -> Expression:
    """`shapes` are those of t0, t1 and so on. Nothing in the text is run.

    >>> parse("(t0 + t1)[1:].reshape(-1)", ((3, 4), (4,))).shape
    (8,)
    """
    try:
        expression = _built(ast.parse(text.strip(), mode="eval").body, shapes)
        check_shape(expression.shape)
    except (LayoutError, SyntaxError, ValueError, IndexError, RecursionError, MemoryError) as error:
        raise LayoutError(f"the view {text[:200]!r} does not fit its tensors: {error}") from None
    return expression


def _built(node: ast.expr, shapes: tuple[Shape, ...]) -> Expression:
    match node:
        case ast.Name(name) if re.fullmatch("t[0-9]+", name):
            if (number := int(name[1:])) >= len(shapes):
                raise ValueError(f"there is no {name}")
            return source(number, shapes[number])
        case ast.BinOp(left, ast.Add() | ast.Mult() as sign, right):
            return _ARITHMETIC["+" if isinstance(sign, ast.Add) else "*"](_built(left, shapes), _built(right, shapes))
        case ast.UnaryOp(ast.USub(), operand):
            return -_built(operand, shapes)
        case ast.Subscript(operand, key):
            return _built(operand, shapes)[tuple(map(_range, key.elts if isinstance(key, ast.Tuple) else [key]))]
        case ast.Call(ast.Attribute(operand, "reshape" | "transpose" as method), numbers, []):
            return getattr(_built(operand, shapes), method)(*map(_integer, numbers))
        case ast.Call(ast.Name("concat"), [ast.List(parts), axis], []):
            return concat([_built(part, shapes) for part in parts], _integer(axis))
    raise ValueError("write it with t0, t1, ranges, reshape, transpose, concat, + and *")


def _range(node: ast.expr) -> Any:
    if isinstance(node, ast.Slice):
        return slice(*(part and _integer(part) for part in (node.lower, node.upper, node.step)))
    return ast.literal_eval(node)


def _integer(node: ast.expr) -> int:
    if type(number := ast.literal_eval(node)) is not int:
        raise ValueError(f"{number!r} is no whole number")
    return number


def _cut(box: Box, axis: int, first: int, stop: int) -> Box:
    start, shape = box
    return Box((*start[:axis], first, *start[axis + 1 :]), (*shape[:axis], stop - first, *shape[axis + 1 :]))


def _broadcast(box: Box, shape: Shape) -> Box:
    """The part of an operand of this shape that the box is made from."""
    axes = list(enumerate(shape, len(box.shape) - len(shape)))
    start = tuple(box.start[axis] * (length > 1) for axis, length in axes)
    return Box(start, tuple(min(box.shape[axis], length) for axis, length in axes))


def _boxes_between(shape: Shape, first: int, stop: int) -> Iterator[Box]:
    """
    >>> list(_boxes_between((4, 3), 2, 9))
    [Box(start=(0, 2), shape=(1, 1)), Box(start=(1, 0), shape=(2, 3))]
    """
    if not shape:
        yield Box((), ())
    steps = row_major_strides(shape)
    while shape and first < stop:
        axis = next(axis for axis, step in enumerate(steps) if first % step == 0 and step <= stop - first)
        start = tuple(first // step % length for step, length in zip(steps, shape, strict=True))
        count = min((stop - first) // steps[axis], shape[axis] - start[axis])
        yield Box(start, (*(1,) * axis, count, *shape[axis + 1 :]))
        first += count * steps[axis]
