"""Records the ATen ops of one step, as it runs on fake tensors."""

import operator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx
from torch.utils._python_dispatch import TorchDispatchMode

from f8c._errors import UnsupportedError
from f8c._fusion import layouts
from f8c._fusion.fakes import storage_keys, tensors_in
from f8c._fusion.step import Step
from f8c._lowering.aten import TensorMeta, aten, follows_product
from f8c._lowering.layout import PLAIN, Layout
from f8c._lowering.lower import ROWWISE

if TYPE_CHECKING:
    from f8c._fusion.expand import Expansion

SCALARS = (torch.SymInt, torch.SymFloat)


class Recorder(TorchDispatchMode):
    """Adds the ATen ops of one step to the graph."""

    def __init__(self, expansion: "Expansion", step: Step) -> None:
        super().__init__()
        self.expansion, self.step = expansion, step
        self.scalars: dict[object, fx.Node] = {}
        """By symbolic expression."""
        self._values: dict[int, tuple[Tensor, fx.Node]] = {}
        """By the id of each fake tensor, which is kept so that no other gets that id."""
        self._sources: dict[int, fx.Node] = {}
        """The node of the captured graph for each operand of the step, by the same ids."""

    def bind(self, tensor: Tensor, value: fx.Node, source: fx.Node | None = None) -> None:
        self._values[id(tensor)] = tensor, value
        if source is None:
            self._sources.pop(id(tensor), None)
        else:
            self._sources[id(tensor)] = source

    def operand(self, operand: Any) -> Any:
        if isinstance(operand, SCALARS):
            return self.scalars.get(operand.node.expr, operand)
        if not isinstance(operand, Tensor):
            return operand
        if id(operand) not in self._values:
            self.bind(operand, self.add(aten.lift_fresh, (), operand))
        return self._values[id(operand)][1]

    def add(self, op: Any, args: Any, result: Any, layout: Layout = PLAIN) -> fx.Node:
        return self.expansion.add_op(self.step, op, args, {}, result, layout)

    def may_have_heads(self, *values: fx.Node) -> bool:
        """A view of any other tensor is best left to PyTorch, whose result a region can read."""
        return self.expansion.is_whole or any(map(follows_product, values))

    def from_memory(
        self, tensor: Tensor, layout: Layout, *, static: bool = False, is_table: bool = False
    ) -> fx.Node:
        """Returns an input of the ATen graph, through which the step reads one of its operands."""
        if (source := self._sources.get(id(tensor))) is None or self.step.sorting:
            raise UnsupportedError("its operands differ in which dimensions count the tokens")
        if is_table:
            self.step.tables.add(source)
        meta = TensorMeta.of(tensor)
        return self.expansion.cut(self.step, source, meta, static, layout=layout, is_table=is_table)

    def _note_effects(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Returns the op that gives the same result out of place."""
        op, step = func.overloadpacket, self.step
        step.is_random |= torch.Tag.nondeterministic_seeded in func.tags
        step.is_barrier |= func.namespace not in ("aten", "prim", "prims")
        if not (func._schema.is_mutable or "batch_norm" in op.__name__):
            return op
        in_place = op.__name__.endswith("_") and torch.Tag.pointwise in func.tags
        in_place |= op is aten.masked_fill_
        written = args[:1] if in_place else (args, kwargs)
        step.writes |= self.expansion.storages_of(written)
        self.expansion.written |= storage_keys(written)
        step.is_barrier |= torch.Tag.inplace_view in func.tags
        return getattr(aten, op.__name__[:-1], op) if in_place else op

    def _add_as_is(self, op: Any, call: Any, result: Any, layout: Layout, refusal: str) -> None:
        args, kwargs = fx.node.map_aggregate(call, self.operand)
        value = self.expansion.add_op(self.step, op, args, kwargs, result, layout)
        value.meta["refusal"] = refusal
        if isinstance(result, Tensor):
            return self.bind(result, value)
        for index, item in enumerate(result):
            if isinstance(item, Tensor):
                own = layout if index == 0 else PLAIN
                self.bind(item, self.add(operator.getitem, (value, index), item, own))

    def __torch_dispatch__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> object:
        kwargs = kwargs or {}
        result, op = func(*args, **kwargs), self._note_effects(func, args, kwargs)
        if not (results := tensors_in(result)):
            return result
        call, layout, refusal = (args, kwargs), PLAIN, ""
        try:
            if op in layouts.MOVES:
                values = layouts.MOVES[op](self, op, results, *args, **kwargs)
                for tensor, value in zip(results, values, strict=True):
                    self.bind(tensor, value)
                return result
            if op in ROWWISE:
                call, layout = layouts.align(self, call, results[0])
        except UnsupportedError as error:
            refusal = str(error)
        self._add_as_is(op, call, result, layout, refusal)
        return result
