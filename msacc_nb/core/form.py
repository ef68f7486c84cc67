"""What a dump says about one tensor's type, shape and arrangement."""

from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from msacc_nb.core.dtypes import DTYPES, DType, dtype_of

Shape = tuple[int, ...]

MAX_RANK = 32
MAX_ELEMENTS = 1 << 48


class Form(NamedTuple):
    """Everything needed to turn a tensor's bytes into its logical array. Hashable, so work on it is cached."""

    dtype: str
    """The tensor's type; "" for raw bytes that take their type and shape from the other side."""
    shape: Shape | None
    """The logical shape; None if the dump does not say."""
    layout: str = "ND"
    stored_shape: Shape | None = None
    """The shape on disk, if it is not `shape`."""
    stored_dtype: str = ""
    """The type on disk, if it is not `dtype`: MindSpore saves bfloat16 as float32."""
    axes: str = ""
    """The letters of the logical axes, such as NHWC, if known."""
    groups: int = 1
    """A filter's convolution groups."""
    present_axes: str = ""
    """Which of `axes` a logical shape of lower rank has (GE's reshape type), if known."""
    strides: Shape | None = None
    """Steps in elements along `stored_shape`, if it is not row-major."""
    big_endian: bool = False
    pieces: tuple[tuple[str, int, int], ...] = ()
    """For a tensor cut over several files of one folder: each one's name, offset and bytes per turn."""
    deflated: int = 0
    """If not 0, the offset leads to a deflate stream, and the values begin this many bytes into what it unpacks to."""
    reading: str = ""
    """Which of `Placement.readings` is meant, where the shapes allow several."""
    view: str = ""
    """For a tensor that no file holds as it is: the `Expression` that makes it from `sources`."""
    sources: tuple[tuple[str, int, tuple[Any, ...]], ...] = ()
    """Each one's path from the first one's folder, its offset, and the fields of its form."""

    @property
    def disk_type(self) -> DType:
        return dtype_of(self.stored_dtype or self.dtype)

    @property
    def disk_shape(self) -> Shape:
        return self.stored_shape if self.stored_shape is not None else self.shape or ()

    @property
    def disk_strides(self) -> Shape:
        return self.strides if self.strides is not None else row_major_strides(self.disk_shape)

    @property
    def byte_count(self) -> int:
        """Bytes from the first stored element to the end of the last."""
        shape = self.disk_shape
        if self.strides is None or 0 in shape:
            return self.disk_type.byte_count(prod(shape))
        return self.disk_type.byte_count(1 + sum((n - 1) * step for n, step in zip(shape, self.strides, strict=True)))

    @property
    def is_numeric(self) -> bool:
        """Whether it holds real numbers along at least one axis."""
        is_real = self.dtype in DTYPES and DTYPES[self.dtype].kind not in ("complex", "opaque")
        return is_real and bool(self.shape) and 0 < prod(self.shape or ()) <= MAX_ELEMENTS

    def describe(self) -> str:
        """
        >>> Form("float16", (1, 3, 2, 2), "NC1HWC0").describe()
        'float16 [1, 3, 2, 2] NC1HWC0'
        """
        shape = list(self.disk_shape if self.shape is None else self.shape)
        return f"{self.dtype} {shape}" + ("" if self.layout == "ND" else f" {self.layout}")


def row_major_strides(shape: Shape) -> Shape:
    return tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))


def check_shape(shape: Shape) -> None:
    """Raise ValueError for a shape that no real tensor has."""
    if len(shape) > MAX_RANK:
        raise ValueError(f"its shape has {len(shape)} axes, and the limit is {MAX_RANK}")
    if any(length < 0 for length in shape) or prod(length or 1 for length in shape) > MAX_ELEMENTS:
        raise ValueError(f"its shape {list(shape)} is negative or above the limit of 2^48 elements")


def has_equal_axes(shape: Shape) -> bool:
    """Whether two axes longer than 1 could be swapped without changing the shape."""
    lengths = [length for length in shape if length > 1]
    return len(set(lengths)) < len(lengths)


def is_regrouping(first: Shape, second: Shape) -> bool:
    """Whether merging or splitting axes, and nothing else, turns one shape into the other.

    >>> is_regrouping((2, 6, 4), (2, 24)), is_regrouping((), (1,)), is_regrouping((2, 3), (3, 2))
    (True, True, False)
    """
    if prod(first) != prod(second):
        return False
    if 0 in first:
        return True
    cuts = [{prod(shape[:axis]) for axis in range(len(shape) + 1)} for shape in (first, second)]
    # Between two cuts that both shapes make, only one of them may cut again.
    owners = [(cut in cuts[0]) - (cut in cuts[1]) for cut in sorted(cuts[0] | cuts[1])]
    return all(left * right >= 0 for left, right in pairwise(owners))
