"""Finds what each node of a captured graph does, by running it on fake tensors.

Dynamo's nodes are calls as the model spelled them. Running one shows the ATen ops behind it, with
the conversions that autocast adds, and which memory it reads and writes.
"""

import collections
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._subclasses.fake_tensor import FakeTensor

from f8c._errors import UnsupportedError
from f8c._fusion.fakes import dim_order, faking, fresh_fake, is_plain, storage_keys, tensors_in
from f8c._fusion.localize import IS_EXCHANGE
from f8c._fusion.nodes import example_of, groups_of
from f8c._fusion.record import SCALARS, Recorder
from f8c._fusion.step import Kind, Step
from f8c._linear import LINEAR, grouped_stand_in, takes_gathered_casts, wide_equivalent
from f8c._lowering.aten import (
    Sorting,
    TensorMeta,
    aten,
    choices_of,
    follows_product,
    has_one_row,
    is_static,
    same_rows,
    same_sizes,
)
from f8c._lowering.layout import PLAIN, Layout, layout_of
from f8c._lowering.lower import ROWWISE
from f8c._lowering.write import Layer, linear
from f8c._options import decode_options
from f8c._routing import COMBINE, DISPATCH, DISPATCH_SCORES, ROUTING_OPS
from f8c._runtime.deferred import DeferredWeight
from f8c._runtime.state import HANDLE
from f8c._torch_state import MODE_SWITCHES, ModeState

_REBINDINGS = "set_", "shallow_copy_data_"
INPUTS = "inputs"
"""Stands for the storages of all inputs of the graph, since no guard says that they differ."""


class Expansion:
    """The steps of a run of nodes, and their ATen graph.

    An ATen node's `meta` has its tensor's "val" and "is_static", and the "step" that computes it.
    If the tensor can be had from the captured graph, "source" is the step that has it as a result.
    A sorted tensor has a "sorting", and the ends or the choices of groups have "is_groups".
    A tensor with several rows for each token has a "layout", and an op that must stay PyTorch's
    has a "refusal".
    """

    def __init__(self, nodes: Sequence[fx.Node], modes: ModeState, is_whole: bool) -> None:
        """Removes the nodes that return an operand unchanged, and lets every use of a tensor that
        was written in place name the node that wrote it."""
        self.is_whole = is_whole
        """Whether all of it is to be one function, as under `f8c.compile`."""
        self.graph = fx.Graph()
        self.steps: dict[fx.Node, Step] = {}
        """In order, without those of `inputs`."""
        self.inputs: dict[fx.Node, Step] = {}
        self.written: set[int] = set()
        """The storages of the fake tensors that ATen ops write."""
        self._fakes: dict[fx.Node, Any] = {}
        self._input_storages: set[int] = set()
        self._versions: collections.Counter[Hashable] = collections.Counter()
        self._bound: dict[Hashable, fx.Node] = {}
        self._nodes = set(nodes)
        self._switches_modes = any(node.target in MODE_SWITCHES for node in nodes)
        outside = {i: None for node in nodes for i in node.all_input_nodes if i not in self._nodes}
        examples = tensors_in([example_of(each) for each in (*outside, *nodes)])
        if plain := [each for each in examples if isinstance(each, FakeTensor)]:
            with faking(plain[0].fake_mode), modes.entered():
                for node in outside:
                    self._add_input(node)
                for node in nodes:
                    self._add_step(node)

    def step_of(self, node: fx.Node) -> Step:
        return self.steps.get(node) or self.inputs[node]

    def is_boundary(self, step: Step) -> bool:
        """Whether the users of its result must get that very tensor, and not compute it again.

        Code outside the graph may ask for the gradient of a tensor that it holds, which must then
        include what flows back from the users inside.
        """
        if not step.is_grad_enabled:
            return self._switches_modes and (step.is_view or step.kind is not Kind.FUSABLE)
        return self.is_exit(step) and not self.is_whole

    def is_exit(self, step: Step) -> bool:
        """Whether code outside the graph gets its result, and may start a backward pass there."""
        escapes = not self._nodes.issuperset(step.node.users)
        return escapes and step.meta is not None and step.meta.requires_grad

    def storages_of(self, value: object) -> set[Hashable]:
        keys = storage_keys(value)
        return {INPUTS if not key or key in self._input_storages else key for key in keys}

    def reads_changing_state(self, step: Step) -> bool:
        """Whether it reads a parameter or a buffer that the graph writes, before or after.

        PyTorch's ops each save such a tensor or not, and a region would have to match them all.
        """
        if not self.written & self._input_storages:
            return False
        own = [each for each in self.inputs.values() if each.value and is_static(each.value)]
        changing = self.written & storage_keys([self._fakes[each.node] for each in own])
        return bool(changing & storage_keys([self._fakes[e] for e in step.node.all_input_nodes]))

    def add_op(
        self, step: Step, op: Any, args: Any, kwargs: Any, result: Any, layout: Layout = PLAIN
    ) -> fx.Node:
        value = self.graph.create_node("call_function", op, name="op")
        # `create_node` warns of symbolic sizes, which do no harm in a graph that never runs.
        value.args, value.kwargs = tuple(args), dict(kwargs)
        operands = [each for each in value.all_input_nodes if not each.meta.get("is_scalar")]
        metas = fx.node.map_aggregate(result, lambda t: isinstance(t, Tensor) and TensorMeta.of(t))
        static = all(map(is_static, operands)) if operands else op is aten.scalar_tensor
        value.meta.update(val=metas, is_static=static, step=step, layout=layout)
        is_fusable = op in ROWWISE or op in ROUTING_OPS
        follows = op is linear or (is_fusable and any(map(follows_product, operands)))
        value.meta["follows_product"] = follows
        first = metas[0] if isinstance(result, list | tuple) else metas
        if not static and op is not COMBINE:
            value.meta["sorting"] = step.sorting_of(first, layout.heads)
        return value

    def _new_input(self, source: Step, meta: TensorMeta, static: bool, **more: Any) -> fx.Node:
        value = self.graph.create_node("placeholder", "input")
        value.meta.update(val=meta, is_static=static, step=None, source=source, **more)
        return value

    def _add_input(self, node: fx.Node) -> None:
        step = self.inputs[node] = Step(node)
        fake = example = example_of(node)
        if isinstance(example, DeferredWeight) or isinstance(example, Tensor) and is_plain(example):
            fake = fresh_fake(example)
            step.meta = TensorMeta.of(fake)
            is_parameter = isinstance(example, nn.Parameter) or "f8c_name" in node.meta
            step.value = self._new_input(step, step.meta, is_parameter)
        self._fakes[node] = fake
        self._input_storages |= storage_keys(fake)
        step.storages, step.versions = {INPUTS}, {INPUTS: 0}

    def _operand(self, user: Step, node: fx.Node, static: bool | None) -> fx.Node:
        """Returns the ATen node through which `user` reads a tensor, as static or as tokens."""
        step, meta = self.step_of(node), TensorMeta.of(self._fakes[node])
        is_current = all(self._versions[key] == count for key, count in step.versions.items())
        if static is None:
            static = isinstance(step.value, fx.Node) and is_static(step.value)
        value: fx.Node = step.value
        layout = layout_of(value)
        is_unsorted = static or user.node.target is DISPATCH
        sorting = None if is_unsorted else user.sorting_of(meta, layout.heads)
        form = static, sorting.choices if sorting else 0
        is_usable = is_current and isinstance(value, fx.Node) and _takes_layout(user.node, layout)
        if is_usable and form == (is_static(value), choices_of(value)):
            return value
        sorting = None if is_unsorted else user.sorting_of(meta)
        return self.cut(user, node, meta, static, sorting=sorting)

    def cut(
        self, user: Step, node: fx.Node, meta: TensorMeta, static: bool, **more: Any
    ) -> fx.Node:
        """Returns an input of the ATen graph, through which `user` reads a tensor from memory."""
        step = self.step_of(node)
        user.cuts.add(node)
        key = node, static, str((meta, more)), sum(self._versions[each] for each in step.storages)
        if key not in self._bound:
            self._bound[key] = self._new_input(step, meta, static, **more)
        return self._bound[key]

    def _find_sorting(self, node: fx.Node) -> Sorting | None:
        if (groups := groups_of(node)) is not None and self._fakes[groups].dim() == 2:
            tokens, choices = TensorMeta.of(self._fakes[groups]).shape
            if not isinstance(choices, int):
                raise UnsupportedError("the number of experts for each token changes")
            return Sorting(tokens, choices)
        sources = [self.step_of(each) for each in node.all_input_nodes]
        return next((each.sorting for each in sources if each.sorting), None)

    def _bind_operands(self, recorder: Recorder) -> None:
        step = recorder.step
        results = tensors_in(example_of(step.node))
        tensors = tensors_in([self._fakes[each] for each in step.node.all_input_nodes])
        for node in step.node.all_input_nodes:
            fake = self._fakes[node]
            if node is groups_of(step.node):
                recorder.bind(
                    fake, self.cut(step, node, TensorMeta.of(fake), False, is_groups=True)
                )
            elif step.node.target is DISPATCH_SCORES:
                column = TensorMeta.of(fake.unsqueeze(-1))
                recorder.bind(fake, self.cut(step, node, column, False, sorting=step.sorting))
            elif isinstance(fake, Tensor):
                is_spread = bool(results) and _is_spread(fake, tensors, results[0])
                is_input = step.node.target in (LINEAR, *ROUTING_OPS) and node is step.node.args[0]
                is_weight = step.node.target is LINEAR and not is_input
                static = False if is_input else True if is_weight or is_spread else None
                recorder.bind(fake, self._operand(step, node, static), node)
            elif isinstance(fake, SCALARS) and results and not fake.node.expr.is_number:
                meta = TensorMeta((), torch.float32, results[0].device, False)
                scalar = self._new_input(self.step_of(node), meta, True)
                scalar.meta["is_scalar"] = True
                recorder.scalars[fake.node.expr] = scalar

    def _run(self, step: Step) -> Any:
        node: Any = step.node
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._fakes.__getitem__)
        call = getattr(args[0], node.target) if isinstance(node.target, str) else node.target
        args = args[1:] if isinstance(node.target, str) else args
        if node.target in MODE_SWITCHES:
            step.is_barrier = True
            return call(*args, **kwargs)
        if node.target is operator.getitem and not isinstance(args[0], Tensor):
            whole = self.step_of(node.args[0])
            step.value = whole.value[args[1]] if isinstance(whole.value, tuple) else None
            return call(*args, **kwargs)
        recorder = Recorder(self, step)
        self._bind_operands(recorder)
        if node.target is LINEAR:
            x, weight, bias, _, options, is_sharded, scale, groups = args
            if groups is None:
                result = wide_equivalent(x, weight, bias, scale, decode_options(options))
            else:
                result = grouped_stand_in(x, weight, bias, decode_options(options).is_transposed)
            # A layer from outside the block has no path in it.
            scope = node.args[3].meta.get("f8c_name", f"{node.args[3]}.").removesuffix(HANDLE)
            operands = *map(recorder.operand, (x, weight, bias)), Layer(options, is_sharded, scope)
            optional = recorder.operand(scale), recorder.operand(groups)
            step.value = recorder.add(
                linear, (*operands, *optional), result, layout_of(operands[0])
            )
            return result
        if node.target in ROUTING_OPS:
            result = call(*args)
            step.value = self.add_op(step, call, map(recorder.operand, args), {}, result)
            return result
        with recorder:
            result = call(*args, **kwargs)
        if node.target is nn.functional.dropout and not step.is_random and args:
            result = args[0]  # Only a fake tensor is copied when nothing is dropped.
        if isinstance(result, Tensor):
            step.value = recorder.operand(result)
        elif isinstance(result, tuple | list) and len(tensors_in(result)) == len(result) > 0:
            step.value = tuple(map(recorder.operand, result))
            # The recorder saw each result before autograd had marked it as needing a gradient.
            for value, item in zip(step.value, result, strict=True):
                if value.meta["step"] is step:
                    value.meta["val"] = TensorMeta.of(item)
        return result

    def _write_to_base(self, node: fx.Node) -> None:
        """Turns `y[:].mul_(2)` into `y.mul_(2)`."""
        is_in_place = node.op == "call_method" and str(node.target).endswith("_")
        view = self.steps.get(node.all_input_nodes[0]) if is_in_place else None
        if view and view.is_view and len(view.node.users) == 1:
            base = self.step_of(view.node.all_input_nodes[0])
            if base.value is view.value and str(base.meta) == str(view.meta):
                node.replace_input_with(view.node, base.node)
                node.graph.erase_node(self.steps.pop(view.node).node)

    def _add_step(self, node: fx.Node) -> None:
        step = self.steps[node] = Step(node, is_grad_enabled=torch.is_grad_enabled())
        if str(getattr(node.target, "__name__", node.target)).partition(".")[0] in _REBINDINGS:
            raise UnsupportedError("it gives a tensor other memory, as assigning to `data` does")
        self._write_to_base(node)
        _drop_empty_slices(node)
        step.sorting = self._find_sorting(node)
        operands = [self._fakes[each] for each in node.all_input_nodes]
        before = {id(each): TensorMeta.of(each) for each in operands if isinstance(each, Tensor)}
        result = example_of(node)
        if IS_EXCHANGE in node.meta:
            # Its result may be its operand's memory, so no region may stand in for a write to it.
            step.is_barrier = True
            self._input_storages |= storage_keys(result)
        elif not _can_run(node, operands) or _needs_wide_weight(node):
            step.is_barrier, step.writes = node.op != "get_attr", self.storages_of(operands)
        elif not isinstance(result, SCALARS):  # A second run would give a number a new symbol.
            result = self._run(step)
        self._fakes[node] = result
        if node.target is COMBINE:
            step.sorting = None

        step.reads, step.storages = self.storages_of(operands), self.storages_of(result)
        step.writes &= step.reads
        step.is_view = bool(step.storages & step.reads) and not step.writes
        step.is_barrier |= result is None and not step.writes and node.op != "get_attr"
        self._versions.update(step.writes)
        step.versions = {key: self._versions[key] for key in step.storages}
        if not isinstance(result, Tensor) or not is_plain(result):
            return
        step.meta = TensorMeta.of(result)
        same = [each for each in node.all_input_nodes if self._fakes[each] is result]
        if same and not step.writes:
            if str(before[id(result)]) == str(step.meta) and not step.is_barrier:
                node.replace_all_uses_with(same[0])
                node.graph.erase_node(self.steps.pop(node).node)
                return
            step.is_barrier = True
        for each in same:
            each.replace_all_uses_with(node, lambda user: user > node)
        if isinstance(step.value, fx.Node):
            self._finish_value(step, step.meta, any(m.requires_grad for m in before.values()))
            step.dim_order = dim_order(result)

    def _finish_value(self, step: Step, meta: TensorMeta, had_gradient: bool) -> None:
        value = step.value
        stops_gradient = step.is_grad_enabled and had_gradient and not meta.requires_grad
        layout, sorting = layout_of(value), value.meta.get("sorting")
        if step.is_view and self.is_boundary(step):
            value = self._new_input(step, meta, is_static(value), sorting=sorting, layout=layout)
        elif stops_gradient and meta.dtype.is_floating_point and value.target is not aten.detach:
            value = self.add_op(step, aten.detach, (value,), {}, self._fakes[step.node], layout)
        if value.meta["step"] is step:
            value.meta["val"] = meta
        value.meta.setdefault("source", step)
        if step.is_view or is_static(value):
            for each in set(step.node.all_input_nodes) - step.cuts:
                step.versions |= self.step_of(each).versions
        step.value = value


def _drop_empty_slices(node: Any) -> None:
    """From a `cat`, as models with partial RoPE have one when they rotate all of a head."""

    def is_empty(piece: Any) -> bool:
        own, is_slice = example_of(piece), piece.target is operator.getitem
        # Its tensor has another use, so it is not only this one that gives it a gradient.
        is_spare = is_slice and len(piece.args[0].users) > 1
        return is_spare and own.dtype == example_of(node).dtype and same_sizes(own.shape[-1:], [0])

    if node.target is torch.cat and node.args and isinstance(node.args[0], list | tuple):
        node.update_arg(0, [each for each in node.args[0] if not is_empty(each)] or node.args[0])


def _is_spread(operand: Tensor, operands: Sequence[Tensor], result: Tensor) -> bool:
    """Whether an op broadcasts one row over the rows of its result, which another operand has."""
    own, whole = TensorMeta.of(operand), TensorMeta.of(result)
    others = (TensorMeta.of(each) for each in operands if each is not operand)
    is_smaller = len(own.shape) < len(whole.shape) or not same_rows(own, whole)
    return has_one_row(own) and is_smaller and any(same_rows(each, whole) for each in others)


def _takes_layout(node: fx.Node, layout: Layout) -> bool:
    """The scales of a product, and a routing, depend on the order of the rows."""
    if groups_of(node) is not None:
        return layout == PLAIN
    return node.target is not LINEAR or not layout.order


def _needs_wide_weight(node: fx.Node) -> bool:
    """Whether it reads a weight that is not in memory, other than through that weight's casts."""
    deferred = [each for each in node.all_input_nodes if type(example_of(each)) is DeferredWeight]
    if node.target is not LINEAR or deferred != [node.args[1]]:
        return bool(deferred)
    return not takes_gathered_casts(decode_options(str(node.args[4])), bool(node.args[5]))


def _can_run(node: fx.Node, operands: Sequence[Any]) -> bool:
    """Whether it is one of PyTorch's own functions, on tensors of no subclass."""
    if node.op not in ("call_function", "call_method"):
        return False
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return False
    package = str(getattr(node.target, "__module__", None) or "torch").partition(".")[0]
    is_known = package in ("torch", "_operator", "builtins", "math")
    has_values = node.target in MODE_SWITCHES or all(each is not None for each in operands)
    return is_known and has_values and all(map(is_plain, tensors_in(operands)))
