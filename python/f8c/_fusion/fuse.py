"""Replaces each region of a captured graph by one call."""

import graphlib
import hashlib
import heapq
import math
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.nn.functional import scaled_dot_product_attention

from f8c._fusion.expand import INPUTS, Expansion
from f8c._fusion.localize import gathered_tokens, localize
from f8c._fusion.nodes import example_of, groups_of
from f8c._fusion.partition import Segment, partition
from f8c._fusion.sizes import Sizes
from f8c._fusion.step import Kind, Step
from f8c._fusion.strides import needs_strides
from f8c._linear import LINEAR
from f8c._lowering.aten import (
    TensorMeta,
    aten,
    is_ends,
    is_static,
    is_table,
    meta_of,
    op_of,
    same_sizes,
    slice_back,
)
from f8c._lowering.layout import PLAIN, Order, full_order, inverse, layout_of, permuted
from f8c._lowering.write import Writer, linear, role_of
from f8c._options import decode_options
from f8c._parallel.crossing import crossing_cast, gather_float8
from f8c._parallel.tensor import local_weight
from f8c._runtime.program import Program, load
from f8c._runtime.region import Port, Region
from f8c._torch_state import MODE_SWITCHES, ModeState

Emit = Callable[[Program], tuple[Callable[..., Any], tuple[Any, ...]]]
"""Gives the function that runs a program, and the arguments before its tensors and handles."""


class _Crossing(NamedTuple):
    """An argument that the ranks all-gather in float8."""

    tokens: fx.Node
    """The DTensor before the gather."""
    handle: fx.Node
    recipe: str
    dtype: torch.dtype
    """Those of the first product that reads it."""


class _Plan(NamedTuple):
    """A region, and how it joins the graph."""

    region: Region
    members: list[Step]
    arguments: list[fx.Node]
    """Of the ATen graph, as are the parameters."""
    parameters: list[tuple[fx.Node, Port]]
    handles: list[fx.Node]
    results: list[Step]
    crossings: dict[fx.Node, _Crossing]


def _is_needed(expansion: Expansion, node: fx.Node, members: set[fx.Node]) -> bool:
    """Whether anything but `members` uses the node, directly or through views."""
    return any(
        _is_needed(expansion, user, members)
        if user in expansion.steps and expansion.steps[user].kind is Kind.INLINE
        else user not in members
        for user in node.users
    )


def _path_of(value: fx.Node) -> str | None:
    path: str | None = value.meta["source"].node.meta.get("f8c_name")
    return path


def _tokens_of(value: fx.Node) -> Any:
    return meta_of(value).rows // layout_of(value).heads


def _wanted_dtype(result: Step) -> torch.dtype:
    """Its own type, or the one to which autocast converts it if only attention reads it."""
    is_of_attention = all(e.target is scaled_dot_product_attention for e in result.node.users)
    dtypes = {meta_of(e).dtype if op_of(e) is aten._to_copy else None for e in result.value.users}
    converted = dtypes.pop() if is_of_attention and len(dtypes) == 1 else None
    return converted or meta_of(result.value).dtype


def _crossing(value: fx.Node, members: set[fx.Node]) -> _Crossing | None:
    """If the argument is an all-gather that only the region's products read, with one cast."""
    node = value.meta["source"].node
    if (tokens := gathered_tokens(node)) is None:
        return None
    if not all(e in members and e.target is LINEAR and not groups_of(e) for e in node.users):
        return None
    users = sorted(node.users)
    kinds = {(decode_options(e.args[4]).recipe, example_of(e).dtype) for e in users}
    (recipe, dtype), *others = kinds
    return (
        None
        if others or not crossing_cast(recipe)
        else _Crossing(tokens, users[0].args[3], recipe, dtype)
    )


def _plan(expansion: Expansion, members: list[Step]) -> _Plan:
    nodes, steps = {each.node for each in members}, set(members)
    results = [each for each in members if _is_needed(expansion, each.node, nodes)]
    if expansion.is_whole:
        returned = members[0].node.graph.output_node().all_input_nodes
        results.sort(key=lambda step: [*returned, step.node].index(step.node))

    def is_input(value: fx.Node) -> bool:
        step = value.meta["step"]
        return step is None or (step not in steps and step.kind is not Kind.INLINE)

    # A dropout whose result turns out to be unused must still draw its mask.
    draws = [each.value for each in members if each.is_random]
    inputs, ops = slice_back([*(each.value for each in results), *draws], is_input)
    arguments = [each for each in inputs if not is_static(each)]
    arguments.sort(key=lambda each: each.meta["source"].node.meta.get("f8c_argument", (0,))[0])
    # The first argument gives a call its leading sizes.
    arguments.sort(key=lambda each: is_ends(each) or is_table(each))
    tables = [*filter(is_table, arguments)]
    tables = [each for each in tables if same_sizes([_tokens_of(each)], [_tokens_of(tables[0])])]

    # Names start at the innermost module that holds them all, so that like regions have equal text.
    products = [each for each in ops if each.target is linear]
    paths = [*filter(None, map(_path_of, inputs)), *(each.args[3].scope for each in products)]  # type: ignore[union-attr]
    common = "" if expansion.is_whole else os.path.commonprefix(paths)
    start = common.rfind(".") + 1

    def name_of(value: fx.Node) -> str:
        _, name = value.meta["source"].node.meta.get("f8c_argument", (0, role_of(value)))
        return path[start:] if (path := _path_of(value)) else str(name)

    writer = Writer(name_of, members[0].is_grad_enabled, tables)
    handles = {}
    for each in products:
        layer: Any = each.args[3]
        each.update_arg(3, layer._replace(scope=layer.scope[start:]))
        handles[layer.scope[start:]] = each.meta["step"].node.args[3]
    crossings = {each: found for each in arguments if (found := _crossing(each, nodes))}
    for each in dict.fromkeys([*arguments, *inputs]):
        if (crossing := crossings.get(each)) and (cast := crossing_cast(crossing.recipe)):
            writer.declare_float8(each, cast.dtype, crossing.dtype)
        else:
            writer.declare(each)
    for each in ops:
        writer.lower(each)
    region = writer.finish([(each.value, _wanted_dtype(each)) for each in results])
    own_handles = [handles[scope] for scope in region.scopes]
    return _Plan(region, members, arguments, writer.parameters, own_handles, results, crossings)


def _follows(node: fx.Node, members: Sequence[fx.Node], inline: set[fx.Node]) -> bool:
    """Whether it is one of `members`, or a view of one."""
    sources = node.all_input_nodes if node in inline else ()
    return node in members or any(_follows(each, members, inline) for each in sources)


def _schedule(segment: Segment, plans: Sequence[_Plan]) -> None:
    """Reorders the nodes so that each region's are together, and otherwise as little as it can."""
    members = {step.node: plan.members for plan in plans for step in plan.members}
    steps = [step for step in segment.steps if not step.is_barrier]
    units = {step.node: tuple(e.node for e in members.get(step.node, [step])) for step in steps}
    inline = {step.node for step in steps if step.kind is Kind.INLINE}
    sorter: graphlib.TopologicalSorter[tuple[fx.Node, ...]] = graphlib.TopologicalSorter()
    for step in steps:
        unit = units[step.node]
        earlier = [edge.source.node for edge in segment.edges.get(step, ())]
        earlier += [each for each in step.node.all_input_nodes if not _follows(each, unit, inline)]
        sorter.add(unit, *(units[each] for each in earlier if units.get(each, unit) != unit))
    sorter.prepare()
    ready: list[tuple[fx.Node, ...]] = []
    previous = segment.steps[0].node.prev
    while sorter.is_active():
        for unit in sorter.get_ready():
            heapq.heappush(ready, unit)
        for node in (unit := heapq.heappop(ready)):
            if previous.next is not node:
                previous.append(node)
            previous = node
        sorter.done(unit)


class _Rewrite:
    def __init__(
        self, graph: fx.Graph, expansion: Expansion, plans: Sequence[_Plan], emit: Emit
    ) -> None:
        self.graph, self.expansion, self.emit = graph, expansion, emit
        fused = {step.node for plan in plans for step in plan.members}
        results = [step for plan in plans for step in plan.results]
        self.restrided = {each for each in results if needs_strides(expansion, each, fused)}
        """The results that are copied, to get the strides that PyTorch would have given them."""

    def _operand(
        self, plan: _Plan, value: fx.Node, port: Port, leading: tuple[Any, ...]
    ) -> fx.Node:
        source, meta = value.meta["source"], meta_of(value)
        node: fx.Node = source.node
        if value.meta.get("is_scalar"):
            options: dict[str, Any] = {"dtype": port.dtype, "device": meta.device}
            return self.graph.call_function(torch.full, ((), node), options)
        if meta.dtype == torch.uint8:  # These are the bytes of a weight that is stored in float8.
            return self.graph.call_method("view", (node, port.dtype))
        # PyTorch 2.8 traces a number from Python's `random` as f32, and then passes it as f64.
        if meta.dtype != port.dtype or not meta.shape:
            node = self.graph.call_method("to", (node, port.dtype))
        if meta.dtype == port.dtype and self._is_written_later(source, plan):
            node = self.graph.call_method("clone", (node,))
        order = layout_of(value).order
        node, shape = self._permuted(node, order, len(meta.shape)), permuted(meta.shape, order)
        if port.is_table:
            return (
                node
                if layout_of(value) == PLAIN
                else self._reshaped(node, shape, (-1, *port.shape))
            )
        if is_table(value):  # Its period is not that of the region's other tables.
            rows = self._reshaped(node, shape, (1, -1))
            copies = self.sizes.shape([math.prod(leading)]), self.sizes.shape([_tokens_of(value)])
            count = self.graph.call_function(operator.floordiv, (copies[0][0], copies[1][0]))
            node, shape = self.graph.call_method("expand", (rows, count, -1)), ()
        return self._reshaped(node, shape, port.sizes(leading))

    def _is_written_later(self, source: Step, plan: _Plan) -> bool:
        """Backward may read an argument that PyTorch's own ops would not have saved."""
        first = plan.members[0].node
        writers = [each for each in self.expansion.steps.values() if each.writes & source.storages]
        is_local = source.node.target is local_weight
        is_parameter = is_local or isinstance(example_of(source.node), torch.nn.Parameter)
        return not is_parameter and any(w.node > first and w not in plan.members for w in writers)

    def _reshaped(self, node: fx.Node, shape: Sequence[Any], wanted: Sequence[Any]) -> fx.Node:
        if same_sizes(shape, wanted):
            return node
        return self.graph.call_method("reshape", (node, self.sizes.shape(wanted)))

    def _permuted(self, node: fx.Node, order: Order, rank: int) -> fx.Node:
        return self.graph.call_method("permute", (node, full_order(order, rank))) if order else node

    def _result(self, node: fx.Node, step: Step, port: Port, leading: tuple[Any, ...]) -> fx.Node:
        meta: TensorMeta = step.meta  # type: ignore[assignment]
        order, rank = layout_of(step.value).order, len(meta.shape)
        node = self._reshaped(node, (*leading, *port.shape), permuted(meta.shape, order))
        if meta.dtype == torch.bool:
            node = self.graph.call_method("to", (node, meta.dtype))
        node = self._permuted(node, inverse(order), rank)
        if step in self.restrided:
            node = self._permuted(node, step.dim_order, rank)
            node = self.graph.call_method("contiguous", (node,))
            node = self._permuted(node, inverse(step.dim_order), rank)
        return node

    def _gather(self, value: fx.Node, crossing: _Crossing) -> list[fx.Node]:
        """Adds the results of `gather_float8`, where the wide gather is."""
        with self.graph.inserting_before(value.meta["source"].node.args[0]):
            call = self.graph.call_function(gather_float8, tuple(crossing))
            return [self.graph.call_function(operator.getitem, (call, index)) for index in range(3)]

    def replace(self, plan: _Plan, program: Program) -> None:
        region, first = plan.region, plan.arguments[0]
        leading = meta_of(first).shape[:-1] if layout_of(first) == PLAIN else (_tokens_of(first),)
        if sortings := [
            each.meta["sorting"] for each in plan.arguments if each.meta.get("sorting")
        ]:
            leading = (sortings[0].tokens,)
        gathered = {value: self._gather(value, each) for value, each in plan.crossings.items()}
        with self.graph.inserting_before(plan.members[0].node):
            self.sizes = Sizes(self.graph, plan.members[0].node)
            ports = zip(plan.arguments, region.arguments, strict=False)
            tensors = [
                gathered[value][0]
                if value in gathered
                else self._operand(plan, value, port, leading)
                for value, port in ports
            ]
            tensors += [
                gathered[value][2] if value in gathered else self._operand(plan, value, port, ())
                for value, port in plan.parameters
            ]
            # Backward must not go on to what a function only compares, or detaches.
            given = [*range(len(plan.arguments)), *range(-len(plan.parameters), 0)]
            for position, index in enumerate(given):
                is_reached = any(row[index] for row in region.reaches)
                if (*region.arguments, *region.parameters)[index].has_gradient and not is_reached:
                    tensors[position] = self.graph.call_method("detach", (tensors[position],))
            tensors += [codes for _, codes, _ in gathered.values()]
            function, constants = self.emit(program)
            call = self.graph.call_function(function, (*constants, tensors, plan.handles))
            for index, (step, port) in enumerate(zip(plan.results, region.results, strict=True)):
                item = self.graph.call_function(operator.getitem, (call, index))
                result = self._result(item, step, port, leading)
                result.meta["example_value"] = step.node.meta.get("example_value")
                step.node.replace_all_uses_with(result)
        for step in reversed(plan.members):
            self._erase(step.node)
        for value in gathered:
            self._erase(value.meta["source"].node.args[0])

    def _erase(self, node: fx.Node) -> None:
        """With the views of it, which only the region used."""
        while node.users:
            self._erase(next(iter(node.users)))
        self.graph.erase_node(node)


class Fusion(NamedTuple):
    regions: list[Region]
    is_pure: bool
    """Whether the nodes are known to change nothing outside the graph, but for random draws."""
    exchanges: str = ""
    """How its collectives differ from those that DTensor alone would run, if they do."""


def fuse(nodes: Sequence[fx.Node], modes: ModeState, emit: Emit, is_whole: bool) -> Fusion:
    """Rewrites a run of a graph's nodes, which starts in `modes`.

    With `is_whole`, it raises UnsupportedError unless they all make one region.
    """
    if not nodes or not (is_whole or any(node.target is LINEAR for node in nodes)):
        return Fusion([], is_pure=False)
    graph = nodes[0].graph
    nodes, merged = localize(Sizes.detach_from_values(nodes))
    expansion = Expansion(nodes, modes, is_whole)
    segments = partition(expansion)
    by_segment = [[_plan(expansion, members) for members in each.regions] for each in segments]
    plans = [plan for own in by_segment for plan in own]
    digest = hashlib.sha256("".join(plan.region.text for plan in plans).encode()).hexdigest()[:16]
    programs = [
        load(plan.region._replace(partition=digest, position=i), meta_of(plan.arguments[0]).device)
        for i, plan in enumerate(plans)
    ]
    # Nothing is refused from here on, so a refusal leaves a graph that runs.
    for segment, own in zip(segments, by_segment, strict=True):
        if own:
            _schedule(segment, own)
    rewrite = _Rewrite(graph, expansion, plans, emit)
    for plan, program in reversed([*zip(plans, programs, strict=True)]):
        rewrite.replace(plan, program)
    for node, step in reversed(expansion.steps.items()):
        if step.kind is Kind.INLINE and not node._erased and not node.users:
            graph.erase_node(node)
    graph.lint()
    steps = [each for each in expansion.steps.values() if each.node.target not in MODE_SWITCHES]
    is_pure = not any(each.is_barrier or INPUTS in each.writes for each in steps)
    crossings = sum(len(plan.crossings) for plan in plans)
    changes = f"with {merged} shared inputs and {crossings} float8 all-gathers"
    return Fusion([each.region for each in programs], is_pure, changes * bool(merged or crossings))
