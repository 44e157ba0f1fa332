"""Divides the steps of a captured graph into regions, by data flow alone.

Each step gets a *level*: the most times that any path to it passes from PyTorch into f8c. A path
that leaves a level never returns to it, so the connected fusable steps of one level can run as one
call. In a Llama layer, level 1 is the first norm with q, k and v, attention is PyTorch's, and level
2 is all the rest. A group with no float8 product is left to PyTorch, unless it is several steps
that lead up to a collective, as a residual and a norm do under tensor parallelism.
"""

import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from torch import fx

from f8c._errors import UnsupportedError
from f8c._fusion.expand import INPUTS, Expansion
from f8c._fusion.idioms import find_idioms
from f8c._fusion.localize import IS_EXCHANGE
from f8c._fusion.step import Kind, Step
from f8c._linear import LINEAR
from f8c._lowering.aten import (
    aten,
    follows_product,
    has_one_row,
    is_static,
    meta_of,
    op_of,
    same_sizes,
    slice_back,
)
from f8c._lowering.values import take
from f8c._lowering.write import Writer, before_conversion, linear
from f8c._native import Error
from f8c._routing import DISPATCH, DISPATCH_SCORES
from f8c._torch_state import AUTOCAST_SWITCHES, MODE_SWITCHES


class Edge(NamedTuple):
    """Says that a step comes after `source`."""

    source: Step
    is_cut: bool
    """Whether the two cannot be in one region."""
    is_data: bool


Edges = dict[Step, list[Edge]]
Exits = dict[fx.Node, frozenset[Step]]
"""For each node, the results of the graph whose gradients reach it."""


def _values(step: Step) -> list[fx.Node]:
    return (
        [] if step.value is None else [*step.value] if type(step.value) is tuple else [step.value]
    )


def _join_idioms(expansion: Expansion) -> dict[Step, Step]:
    """Returns, for each step that an idiom replaces, the step at which the idiom ends."""
    roots: dict[Step, Step] = {}
    for node in expansion.graph.nodes:
        for idiom in find_idioms(node):
            steps = {each.meta["step"] for each in idiom.interior} - {root := node.meta["step"]}
            users = {user for each in steps for user in each.node.users}
            if users <= {each.node for each in (*steps, root)}:
                node.target, node.args, node.kwargs = idiom.target, idiom.args, {}
                roots |= dict.fromkeys(steps, root)
                break
    return roots


def _may_write_out_of_place(expansion: Expansion, step: Step) -> bool:
    """Whether no later code can tell that a region left the written tensor as it was."""
    earlier = itertools.takewhile(lambda each: each is not step, expansion.steps.values())
    aliases = [each.node for each in earlier if each.storages & step.writes]
    is_seen = any(user > step.node for each in aliases for user in each.users)
    return INPUTS not in step.writes and step.writes <= step.storages and not is_seen


def _kind_of(expansion: Expansion, step: Step) -> Kind:
    """Raises UnsupportedError for an opaque step."""
    values = _values(step)
    if step.node.target in MODE_SWITCHES:
        raise UnsupportedError("it switches a mode, as no_grad does")
    if step.is_barrier or not values:
        name = getattr(step.node.target, "__name__", step.node.target)
        raise UnsupportedError(f"f8c has no op for {name}")
    if step.writes and not _may_write_out_of_place(expansion, step):
        raise UnsupportedError("it changes an argument, a buffer or a tensor that has another view")
    if step.node.target is not LINEAR and expansion.reads_changing_state(step):
        raise UnsupportedError("it changes a parameter or a buffer that it reads")
    if step.is_random and step.dim_order:
        raise UnsupportedError("it has dropout on a transposed tensor")
    if not step.is_view and (step.meta is None or is_static(values[0]) and step.writes):
        raise UnsupportedError(f"f8c has no op for {step.node.target}")
    if not step.is_view and not is_static(values[0]):
        return Kind.FUSABLE
    # A weight that a model computes keeps its layer's name, and so its histories, as an input.
    is_weight = is_static(values[0]) and not has_one_row(meta_of(values[0]))
    if expansion.is_boundary(step) or (
        is_weight and not expansion.is_whole and not _converts(step)
    ):
        raise UnsupportedError("it uses a tensor that has to exist in PyTorch")
    return Kind.INLINE


def _converts(step: Step) -> bool:
    return op_of(step.value) is aten._to_copy and op_of(step.value.args[0]) is None


def _classify(expansion: Expansion) -> None:
    """A step is fusable if a scratch function can take its ops."""
    roots, names = _join_idioms(expansion), itertools.count()
    scratch = Writer(lambda _: f"x{next(names)}", is_grad_enabled=False)
    for step in expansion.steps.values():
        try:
            kind = _kind_of(expansion, step)
            if step not in roots:
                own = [each for each in _values(step) if each.meta["step"] is step]
                _skip_conversions(own)
                inputs, nodes = slice_back(own, lambda each: each.meta["step"] is not step)  # noqa: B023
                for each in inputs:
                    if each not in scratch.values:
                        scratch.declare(each)
                for each in nodes:
                    scratch.lower(each)
            step.kind = kind
        except Error as error:
            step.reason = str(error)
    for step, root in roots.items():
        if root.kind is Kind.OPAQUE:
            step.kind, step.reason = Kind.OPAQUE, root.reason


def _skip_conversions(values: Sequence[fx.Node]) -> None:
    for node in values:
        for index in (1, 2) if node.target is linear else ():
            operand = node.args[index]
            owner = operand.meta["step"] if isinstance(operand, fx.Node) else None
            if owner is not None and owner.kind is Kind.INLINE:
                node.update_arg(index, before_conversion(operand))


def _leave_tables(expansion: Expansion) -> None:
    """Leaves to PyTorch the work that only makes a table, which would delay the table's users."""
    makers: set[fx.Node] = set()
    for node, step in reversed(expansion.steps.items()):
        users = [each for each in node.users if each not in makers]
        if not node.users or any(follows_product(e) or is_static(e) for e in _values(step)):
            continue
        if all(e in expansion.steps and node in expansion.steps[e].tables for e in users):
            makers.add(node)
            if step.kind is Kind.FUSABLE:
                step.kind, step.reason = Kind.OPAQUE, "it computes a tensor that lacks some tokens"


def _readers(expansion: Expansion, node: fx.Node) -> Iterator[bool]:
    """For each use of a node, directly or through views: whether a region may take it."""
    for user in node.users:
        kind = expansion.steps[user].kind if user in expansion.steps else Kind.OPAQUE
        yield from _readers(expansion, user) if kind is Kind.INLINE else [kind is Kind.FUSABLE]


def _copy_out_slices(expansion: Expansion) -> None:
    """Makes v of a packed qkv a result of its own, if a region goes on with q and k.

    As a view of the whole, it would have backward fill a whole gradient with zeros, and read that.
    """
    pinned = [e for e in expansion.steps.values() if e.writes or "as_strided" in str(e.node.target)]
    for step in expansion.steps.values():
        if step.kind is not Kind.INLINE or op_of(step.value) is not take or is_static(step.value):
            continue
        base = step
        while base.kind is Kind.INLINE:
            base = expansion.step_of(base.node.all_input_nodes[0])
        is_free = not any(each.reads & base.storages for each in pinned)
        is_first = step.value.meta.get("source") is step and follows_product(step.value)
        is_divided = any(_readers(expansion, base.node)) and not all(_readers(expansion, step.node))
        if base.kind is Kind.FUSABLE and is_free and is_first and is_divided:
            step.kind, step.value.meta["step"] = Kind.FUSABLE, step


def _drop_unused(expansion: Expansion) -> None:
    for node, step in reversed([*expansion.steps.items()]):
        if step.kind is not Kind.OPAQUE and not node.users and step.is_random:
            step.kind, step.reason = Kind.OPAQUE, "it draws a dropout mask that nothing uses"
        elif (step.kind is not Kind.OPAQUE or step.is_view) and not (node.users or step.is_barrier):
            node.graph.erase_node(expansion.steps.pop(node).node)


def _data_edges(expansion: Expansion, step: Step, is_cut: bool = False) -> Iterator[Edge]:
    """They pass through inline steps."""
    for node in step.node.all_input_nodes:
        source = expansion.step_of(node)
        cut = is_cut or node in step.cuts
        if source.kind is Kind.INLINE:
            step.reads |= source.reads
            yield from _data_edges(expansion, source, cut)
        else:
            is_scalar = source.meta is None and source.kind is Kind.OPAQUE
            yield Edge(source, cut or is_scalar or expansion.is_boundary(source), True)


def _edges_from_scores(expansion: Expansion, dispatch: Step) -> Iterator[Edge]:
    """Has the dispatch of tokens wait for the router's weights, so that one region gets both."""
    for user in dispatch.node.all_input_nodes[1].users:
        if user.target is DISPATCH_SCORES and user in expansion.steps:
            for edge in _data_edges(expansion, expansion.steps[user]):
                if edge.source.node < dispatch.node:
                    yield edge._replace(is_data=False)


def _can_share(a: Step, b: Step) -> bool:
    is_near = a.meta and b.meta and a.meta.device == b.meta.device
    return bool(is_near and same_sizes([a.tokens], [b.tokens]))


def find_edges(expansion: Expansion, segment: Sequence[Step]) -> Edges:
    """Besides data, they keep the order of random draws, and of each write and its readers."""
    edges: Edges = {}
    users: dict[Hashable, list[Step]] = collections.defaultdict(list)
    draws: list[Step] = []
    for step in segment:
        data = list(_data_edges(expansion, step))
        if step.kind is Kind.INLINE:
            continue
        earlier = draws[-1:] if step.is_random else []
        for storage in step.reads:
            earlier += [each for each in users[storage] if storage in each.writes | step.writes]
            users[storage].append(step)
        draws += [step] * step.is_random
        edges[step] = data + [Edge(each, not _can_share(each, step), False) for each in earlier]
        if step.node.target is DISPATCH:
            edges[step] += _edges_from_scores(expansion, step)
    return edges


def _find_levels(edges: Edges) -> dict[Step, int]:
    def gap(edge: Edge, step: Step) -> int:
        return step.kind is Kind.FUSABLE and (edge.is_cut or edge.source.kind is not Kind.FUSABLE)

    levels: dict[Step, int] = {}
    after_product: set[Step] = set()
    users: dict[Step, list[tuple[Edge, Step]]] = collections.defaultdict(list)
    for step, own in edges.items():
        levels[step] = max((levels.get(e.source, 0) + gap(e, step) for e in own), default=0)
        same = [each.source for each in own if levels.get(each.source) == levels[step]]
        if step.node.target is LINEAR or after_product.intersection(same):
            after_product.add(step)
        for edge in own:
            users[edge.source].append((edge, step))
    # Work that only leads up to a product waits for it, so that its result is never stored.
    for step in reversed(edges):
        readers = [user for edge, user in users[step] if edge.is_data]
        is_inner = readers and all(each.kind is Kind.FUSABLE for each in readers)
        if step.kind is Kind.FUSABLE and step not in after_product and is_inner:
            levels[step] = min(levels[user] - gap(edge, user) for edge, user in users[step])
    return levels


def _find_exits(expansion: Expansion) -> Exits:
    exits: Exits = {}
    for node, step in reversed(expansion.steps.items()):
        has_gradient = step.meta is None or step.meta.requires_grad
        later = (exits.get(user, ()) for user in node.users if has_gradient)
        exits[node] = frozenset([step] * expansion.is_exit(step)).union(*later)
    return exits


def _split_by_exits(group: list[Step], edges: Edges, exits: Exits) -> list[list[Step]]:
    """Keeps apart the work for results of the graph that have nothing in common.

    Each may get a backward pass of its own, or none, as a model's output and a probe's do. In one
    call they would share a tape, and an unused one's parameters would have their hooks called.
    """
    members, classes = {each.node for each in group}, list[frozenset[Step]]()
    results = [each for each in group if not members.issuperset(each.node.users)]
    for own in filter(None, (exits[each.node] for each in results)):
        joined = own.union(*(each for each in classes if each & own))
        classes = [joined, *(each for each in classes if not each & own)]
    if len(classes) < 2:
        return [group]
    serves = {step: {each for each in classes if each & exits[step.node]} for step in group}
    for step in reversed(group):
        for edge in edges[step]:
            serves.get(edge.source, set()).update(serves[step])
    parts: dict[frozenset[object], list[Step]] = collections.defaultdict(list)
    for step in group:
        parts[frozenset(serves[step])].append(step)
    return [parts[key] for key in sorted(parts, key=len, reverse=True)]


def _find_groups(edges: Edges, exits: Exits) -> list[list[Step]]:
    """Steps of one level are connected by an edge, or by reading the same tokens."""
    levels = _find_levels(edges)
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while (parent := leaders.setdefault(key, key)) != key:
            leaders[key], key = leaders[parent], parent
        return key

    fusable = [step for step in edges if step.kind is Kind.FUSABLE]
    for step in fusable:
        for source, _, is_data in edges[step]:
            is_tokens = isinstance(source.value, fx.Node) and not is_static(source.value)
            is_tokens |= IS_EXCHANGE in source.node.meta
            is_inside = source.kind is Kind.FUSABLE and levels.get(source) == levels[step]
            if is_inside or (is_data and is_tokens and _can_share(source, step)):
                leaders[leader((source, levels[step]))] = leader((step, levels[step]))
    groups: dict[Hashable, list[Step]] = collections.defaultdict(list)
    for step in fusable:
        groups[leader((step, levels[step]))].append(step)
    by_level = sorted(groups.values(), key=lambda group: levels[group[0]])
    parts = [part for group in by_level for part in _split_by_exits(group, edges, exits)]
    return list(filter(_is_worth_a_call, parts))


def _is_worth_a_call(group: list[Step]) -> bool:
    if any(each.node.target is LINEAR for each in group):
        return True
    return len(group) > 1 and any(IS_EXCHANGE in user.meta for e in group for user in e.node.users)


def _as_one_group(edges: Edges) -> list[list[Step]]:
    """Raises UnsupportedError unless one function can do all that the steps do."""
    steps = [each for each in edges if each.meta is not None or each.is_barrier or each.writes]
    for step in steps:
        if step.kind is Kind.OPAQUE:
            raise UnsupportedError(step.reason)
    for step in steps:
        if not _can_share(step, steps[0]):
            raise UnsupportedError("its tensors differ in their leading sizes")
        if any(each.is_cut and each.source.kind is Kind.FUSABLE for each in edges[step]):
            raise UnsupportedError("it mixes tokens")
    return [steps] if steps else []


class Segment(NamedTuple):
    """A run of steps that only its last step's barrier, if it has one, separates from the next."""

    steps: list[Step]
    edges: Edges
    regions: list[list[Step]]
    """No region needs the results of a later one."""


def partition(expansion: Expansion) -> list[Segment]:
    _classify(expansion)
    _drop_unused(expansion)
    _leave_tables(expansion)
    if not expansion.is_whole:
        _copy_out_slices(expansion)
    runs: list[list[Step]] = [[]]
    for step in expansion.steps.values():
        # The ATen graph has autocast's conversions, so a function of all steps needs no switch.
        if expansion.is_whole and step.node.target in AUTOCAST_SWITCHES:
            continue
        runs[-1].append(step)
        runs += [[]] * step.is_barrier
    segments, exits = [], _find_exits(expansion)
    for steps in runs:
        edges = find_edges(expansion, steps)
        regions = _as_one_group(edges) if expansion.is_whole else _find_groups(edges, exits)
        segments.append(Segment(steps, edges, regions))
    return segments
