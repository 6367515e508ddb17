"""Finding a recipe for a value.

A recipe may start only from storages that an ancestor of each reader keeps. Those live as long as
the readers do, with or without slim, so it never holds more than plain autograd would.
"""

from collections.abc import Callable, Iterable
from functools import partial
from weakref import ref

from torch import Tensor, nn

from inspector.advice.facts import SlimRule
from inspector.rewrite.holding import Holding, Rewrite
from inspector.rewrite.layout import Layout
from inspector.rewrite.lineage import Lineage
from inspector.rewrite.recipe import Argument, Instruction, Recipe
from inspector.rewrite.seal import Seal
from inspector.rewrite.steps import Operand, Step, replace
from inspector.rewrite.tracing import ALIGNMENT
from inspector.rewrite.values import Value

_MOST_STEPS = 16
_MOST_WORK = 48
"""Bytes read and written, for each byte freed."""
_LARGEST_TEMPORARY = 4
_LONGEST_CHAIN = 8
"""Recipes that rest on one another are all rebuilt at once."""


class Planner:
    def __init__(self, target: Value, holding: Holding, lineage: Lineage, may_copy: bool) -> None:
        self._target, self._holding = target, holding
        self._lineage, self._may_copy = lineage, may_copy
        self._readers = {use.node for use in holding.readers.values()}
        self._steps: dict[int, Step] = {}
        self._arguments: dict[Operand, Argument] = {}

    def recipe(self) -> Rewrite | None:
        if not self._include(self._target):
            return None
        origins = [argument.origin for argument in self._arguments.values()]
        sources = tuple(dict.fromkeys(each for each in origins if isinstance(each, Holding)))
        copied = sum(len(each) for each in origins if isinstance(each, Tensor))
        work = sum(argument.layout.unexpanded().nbytes for argument in self._arguments.values())
        work += sum(step.result.nbytes for step in self._steps.values())
        chain = _levels([self._holding], lambda each: each.dependents)
        chain += _levels(sources, lambda each: each.sources)
        size = self._holding.nbytes
        if 2 * copied > size or work > _MOST_WORK * size or chain > _LONGEST_CHAIN:
            return None
        return Rewrite(self._rule(sources), partial(Recipe, self._instructions()), True, sources)

    def _include(self, value: Value) -> bool:
        if value.serial in self._steps:
            return True
        step, is_too_large = (
            value.step,
            value.site.nbytes > _LARGEST_TEMPORARY * self._holding.nbytes,
        )
        if step is None or is_too_large or len(self._steps) == _MOST_STEPS:
            return False
        self._steps[value.serial] = step
        return all(self._resolve(operand, step) for operand in step.operands)

    def _resolve(self, operand: Operand, step: Step) -> bool:
        value, layout, copy = operand.value, operand.layout, operand.copy
        if copy is not None and self._may_copy:
            self._arguments[operand] = Argument(copy, _within_copy(layout))
        elif source := self._source(operand, step):
            self._arguments[operand] = Argument(source, layout)
        else:
            self._arguments[operand] = Argument(value.serial, layout)
            return self._include(value)
        return True

    def _source(self, operand: Operand, step: Step) -> Holding | None:
        value, copy = operand.value, operand.copy
        if not value.is_intact():
            return None
        leaf = value.find_leaf()
        if copy is not None and not value.is_marked:
            if not isinstance(leaf, nn.Parameter) or len(copy) != value.site.nbytes:
                return None
            small = Holding(leaf)
            small.seal = Seal(copy.untyped_storage())
            return small
        if not operand.is_marked and not operand.is_sealed:
            return None
        # Any other use of a parameter must save it: people clone one so that they can change it.
        is_whole = operand.layout.span == value.site.nbytes
        is_cast_parameter = operand.is_sealed and is_whole and step.rule == "casts"
        is_saved = (self._lineage.keeps_alive(reader, value.savers) for reader in self._readers)
        if not is_cast_parameter and not all(is_saved):
            return None
        holding = value.site.find_holding() or (None if leaf is None else Holding(leaf))
        if holding is None or not holding.gives_back(operand.layout) or not holding.is_unchanged():
            return None
        value.site.holding, holding.seal = ref(holding), value.seal or holding.seal
        return holding

    def _rule(self, sources: tuple[Holding, ...]) -> SlimRule:
        rules = {step.rule for step in self._steps.values()}
        if "attention" in rules | {each.rewrite.rule for each in sources if each.rewrite}:
            return "attention"
        return "recompute" if "recompute" in rules else "casts"

    def _instructions(self) -> dict[int, Instruction]:
        """In their first order, so that a step in place comes after all that read the old value."""
        ordered = sorted(self._steps.items())
        last_reader = {
            origin: number
            for number, step in ordered
            for operand in step.operands
            if isinstance(origin := self._arguments[operand].origin, int)
        }
        return {
            number: Instruction(
                step.kernel,
                replace(Operand, self._arguments.__getitem__, step.arguments),
                step.settings,
                tuple(result for result, last in last_reader.items() if last == number),
            )
            for number, step in ordered
        }


def _within_copy(layout: Layout) -> Layout:
    return layout._replace(offset=layout.offset % (ALIGNMENT // layout.dtype.itemsize))


def _levels(start: Iterable[Holding], next_to: Callable[[Holding], Iterable[Holding]]) -> int:
    count, level = 0, set(start)
    while level:
        count, level = count + 1, {other for each in level for other in next_to(each)}
    return count
