"""Checks of loaded values against their annotations, because compiled kernels check no bounds.

An annotation gives the type, and an array's dtype. `Annotated[..., Shape(...), Bounds(...)]` adds the shape
and the range. Numbers must be finite unless their `Bounds` say otherwise.
"""

import math
import reprlib
import sys
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np

MAX_FLOAT = sys.float_info.max
NUMERIC_DTYPE_CODES = ("i", "f")  # signed integers and floats

AxisLengths = dict[str, tuple[int, str]]
"""For each named axis, its length and the path of the first field that has it."""


class Shape:
    """The shape of an array, or the length of a tuple.

    Args:
        *axes: For each axis, its length; a range of lengths; or a name. A named axis is not empty, and
            has the same length in all fields of an instance.
    """

    def __init__(self, *axes: int | range | str) -> None:
        self.axes = axes

    def check_value(self, value: Any, path: str, axis_lengths: AxisLengths) -> None:
        """Raise ValueError unless a value has this shape.

        Args:
            value: An array or a tuple.
            path: The value's name in errors.
            axis_lengths: The lengths of the named axes seen so far; new ones are added.
        """
        shape = value.shape if isinstance(value, np.ndarray) else (len(value),)
        if len(shape) != len(self.axes):
            raise ValueError(f"{path}: expected {len(self.axes)} dimensions, got the shape {shape}")
        for index, (axis, length) in enumerate(zip(self.axes, shape, strict=True)):
            if isinstance(axis, range):
                is_valid, expected = length in axis, f"{axis[0]} to {axis[-1]}"
            elif isinstance(axis, int):
                is_valid, expected = length == axis, str(axis)
            elif length:
                first_length, first_path = axis_lengths.setdefault(axis, (length, path))
                is_valid = length == first_length
                expected = f"{first_length} (the {axis} count of {first_path})"
            else:
                is_valid, expected = False, "1 or more"
            if not is_valid:
                raise ValueError(f"{path}: expected length {expected} on axis {index}, got the shape {shape}")


@dataclass(frozen=True)
class Bounds:
    """The inclusive range of a number, or of an array's elements. The defaults exclude only infinities.

    Attributes:
        minimum: The minimum valid value.
        maximum: The maximum valid value.
        allow_nan: Whether NaN is valid.
    """

    minimum: float = -MAX_FLOAT
    maximum: float = MAX_FLOAT
    allow_nan: bool = False

    def check_value(self, value: Any, path: str) -> None:
        """Raise ValueError unless a value is in range.

        Args:
            value: A number, or an array of numbers.
            path: The value's name in errors.
        """
        if isinstance(value, np.ndarray):
            extremes = [value.min().item(), value.max().item()] if value.size else []
        else:
            extremes = [value]
        for extreme in extremes:
            is_nan = isinstance(extreme, float) and math.isnan(extreme)
            if not (self.minimum <= extreme <= self.maximum or (is_nan and self.allow_nan)):
                raise ValueError(
                    f"{path}: expected values from {self.minimum:g} to {self.maximum:g}, "
                    f"got {reprlib.repr(extreme)}"
                )


FINITE = Bounds()
POSITIVE = Bounds(1e-30)
UNBOUNDED = Bounds(-math.inf, math.inf, allow_nan=True)


def check_value(value: Any, annotation: Any, path: str, axis_lengths: AxisLengths) -> None:
    """Raise ValueError unless a value matches an annotation.

    Args:
        value: A decoded field. Any `storable` in it has been validated already.
        annotation: A class, `NDArray`, `tuple`, `Literal` or `X | None`, optionally `Annotated`.
        path: The value's name in errors.
        axis_lengths: The lengths of the named axes in the instance's other fields; new ones are added.
    """
    constraints: list[Shape | Bounds] = []
    if get_origin(annotation) is Annotated:
        annotation, *constraints = get_args(annotation)
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        [required_type] = set(arguments) - {type(None)}
        if value is not None:
            check_value(value, required_type, path, axis_lengths)
        return
    _check_type(value, annotation, path)
    bounds = FINITE
    for constraint in constraints:
        if isinstance(constraint, Shape):
            constraint.check_value(value, path, axis_lengths)
        else:
            bounds = constraint
    if origin is tuple:
        is_variadic = arguments[-1] is Ellipsis
        item_types = [arguments[0] for _ in value] if is_variadic else list(arguments)
        Shape(len(item_types)).check_value(value, path, axis_lengths)
        for index, (item, item_type) in enumerate(zip(value, item_types, strict=True)):
            check_value(item, item_type, f"{path}[{index}]", axis_lengths)
    elif annotation in (int, float) or (origin is np.ndarray and value.dtype.kind in NUMERIC_DTYPE_CODES):
        bounds.check_value(value, path)


def require_equal(description: str, actual: object, expected: object) -> None:
    """Raise ValueError unless two parts of a model agree.

    Args:
        description: What `actual` is, in terms of the fields' names.
        actual: The value in one part.
        expected: The value that the other parts imply.
    """
    if actual != expected:
        raise ValueError(f"expected {description} to be {expected}, got {actual}")


def require_within(description: str, actual: float, minimum: float, maximum: float) -> None:
    """Raise ValueError unless a number is in a range that depends on other parts of a model.

    Args:
        description: What `actual` is, in terms of the fields' names.
        actual: The number.
        minimum: Its minimum valid value.
        maximum: Its maximum valid value.
    """
    if not minimum <= actual <= maximum:
        raise ValueError(f"expected {description} to be from {minimum:g} to {maximum:g}, got {actual:g}")


def _check_type(value: Any, annotation: Any, path: str) -> None:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        is_valid, expected = isinstance(value, str) and value in arguments, f"one of {arguments}"
    elif origin is np.ndarray:
        _shape_type, dtype_annotation = arguments
        [scalar_type] = get_args(dtype_annotation)
        # np.void matches any structured dtype, whose fields the owning class validates.
        is_valid = isinstance(value, np.ndarray) and (
            value.dtype.type is np.void if scalar_type is np.void else value.dtype == scalar_type
        )
        expected = f"an array of {scalar_type.__name__}"
    elif annotation in (int, float):
        is_valid, expected = type(value) in (int, annotation), annotation.__name__
    else:
        is_valid, expected = isinstance(value, origin or annotation), annotation.__name__
    if not is_valid:
        actual = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else reprlib.repr(value)
        raise ValueError(f"{path}: expected {expected}, got {actual}")
