"""Evaluating a few pointwise nodes on a row of numbers, to tell which function they spell.

A hand-written GELU has dozens of spellings, and one wrong constant makes it another function.
Its values settle both questions.
"""

import math
import operator
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from inspector.advice.scene import Scene, shape_of
from inspector.graph.model import Node

Row = list[float]


def exp(x: float) -> float:
    """It overflows to infinity, as torch's does."""
    return math.exp(x) if x < 709 else math.inf


_UNARY: dict[str, Callable[[float], float]] = {
    "ErfBackward0": math.erf,
    "ExpBackward0": exp,
    "Log1PBackward0": math.log1p,
    "LogBackward0": math.log,
    "NegBackward0": operator.neg,
    "ReciprocalBackward0": lambda x: 1 / x,
    "RsqrtBackward0": lambda x: 1 / math.sqrt(x),
    "SigmoidBackward0": lambda x: 1 / (1 + exp(-x)),
    "SqrtBackward0": math.sqrt,
    "TanhBackward0": math.tanh,
}
_BINARY: dict[str, Callable[[float, float], float]] = {
    "AddBackward0": operator.add,
    "DivBackward0": operator.truediv,
    "MulBackward0": operator.mul,
    "SubBackward0": operator.sub,
}


_SETTINGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_UNARY, ()),
    "HardtanhBackward0": ("min_val", "max_val"),
    "PowBackward0": ("exponent",),
    "SoftplusBackward0": ("beta", "threshold"),
}


class Operation(NamedTuple):
    name: str
    operands: tuple[int | float, ...]
    """An int is the position of an earlier row, of which the input is the first."""


def operation(scene: Scene, node: Node) -> tuple[Node | float, ...] | None:
    """The node's operands and constants, if it can be evaluated."""
    name, values, parents = node.name, node.values, scene.parents(node)
    if any(len(parent.outputs) != 1 for parent in parents) or not (call := scene.call(node)):
        return None
    if len(scene.step(node)) > 2:
        return None  # Part of a larger op, whose options are not this node's constants.
    if name in _BINARY and values.get("alpha", 1) == 1:
        if len(parents) == 2:
            return tuple(parents)
        constants = [float(v) for v in call.options.values() if isinstance(v, int | float)]
        if len(call.inputs) != 1 or len(constants) != 1:
            return None
        return tuple(constants[0] if edge is None else parents[0] for edge in node.inputs)
    if name in ("MeanBackward1", "VarBackward0"):
        is_by_row = values["dim"] in ((-1,), (len(shape_of(node)) - 1,)) and values["keepdim"]
        return tuple(parents) if is_by_row and values.get("correction", 0) == 0 else None
    if (settings := _SETTINGS.get(name)) is None:
        return None
    numbers = [float(v) for key in settings if isinstance(v := values[key], int | float)]
    return (*parents, *numbers) if len(numbers) == len(settings) else None


def evaluate(program: Sequence[Operation], row: Row) -> Row | None:
    rows = [row]
    try:
        for name, operands in program:
            columns = [rows[o] if isinstance(o, int) else [o] * len(row) for o in operands]
            rows.append(_apply(name, columns))
    except (ArithmeticError, ValueError):
        return None
    return rows[-1]


def _apply(name: str, columns: list[Row]) -> Row:
    row = columns[0]
    match name:
        case "MeanBackward1":
            return [fmean(row)] * len(row)
        case "VarBackward0":
            return [fmean((x - fmean(row)) ** 2 for x in row)] * len(row)
        case "PowBackward0":
            return list(map(math.pow, *columns))
        case "HardtanhBackward0":
            return [min(max(x, low), high) for x, low, high in zip(*columns, strict=True)]
        case "SoftplusBackward0":
            return [
                x if beta * x > threshold else math.log1p(exp(beta * x)) / beta
                for x, beta, threshold in zip(*columns, strict=True)
            ]
    return list(map(_UNARY.get(name) or _BINARY[name], *columns))
