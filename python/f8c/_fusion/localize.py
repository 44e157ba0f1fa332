"""Leaves only the collectives of a tensor-parallel graph to DTensor, so that the rest can fuse.

Parallel styles wrap each layer's input and unwrap its result. In a Llama MLP, this pass drops the
wrapping between the layers, lets `gate` and `up` share one input, and so one all-reduce of its
gradient, and runs a sequence-parallel norm on each rank's own tokens.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, fx
from torch.distributed.tensor import DTensor, Shard

from f8c._fusion.nodes import between, example_of
from f8c._lowering.aten import same_sizes
from f8c._parallel import tensor as parallel
from f8c._torch_state import MODE_SWITCHES

IS_EXCHANGE = "f8c_is_exchange"
"""In the `meta` of a node that may start a collective in either pass, and changes no tensor."""
_ELEMENTWISE = {"to", "float", "type_as", "pow", "square", "sqrt", "rsqrt", "add", "sub", "mul"}
_ELEMENTWISE |= {"truediv", "div", "silu", "gelu", "relu", "sigmoid", "tanh"}
_TOKENWISE = {"rms_norm", "layer_norm", "mean", "var"}
"""Each treats tokens alone, if it keeps the leading sizes."""
_IN_PLACE_OPERATORS = {f"i{name}" for name in dir(operator)} & set(dir(operator))
_OLD_NAMES = {"prim from_local": "from_local", "prim_redistribute": "redistribute"}
_OLD_NAMES |= {"prim_to_local": "to_local"}
"""PyTorch 2.8 wraps these calls in functions of its own."""


def _name_of(node: Any) -> str:
    if not isinstance(node, fx.Node) or node.op not in ("call_function", "call_method"):
        return ""
    name = str(getattr(node.target, "__name__", node.target))
    return _OLD_NAMES.get(name, name)


def _is_dtensor(node: Any) -> bool:
    return isinstance(example_of(node), DTensor)


def _placements(node: Any) -> tuple[Any, ...]:
    value = example_of(node)
    return tuple(Shard(e.dim % value.ndim) if type(e) is Shard else e for e in value.placements)


def _is_sharded(node: Any) -> bool:
    """Each rank then has all of its part's gradient, so wrapping and unwrapping do nothing."""
    return all(type(each) is Shard for each in _placements(node))


def _divides_tokens(node: Any) -> bool:
    last = example_of(node).ndim - 1
    return _is_sharded(node) and all(each.dim != last for each in _placements(node))


def _wraps(node: Any) -> bool:
    is_own = getattr(node, "target", None) in (parallel.global_output, parallel.global_like)
    return _is_dtensor(node) and (is_own or _name_of(node) == "from_local")


def _unwraps(node: fx.Node) -> bool:
    is_own = node.target in (parallel.local_input, parallel.local_weight)
    return (is_own or _name_of(node) == "to_local") and _is_dtensor(node.args[0])


def _redistributes(node: Any) -> bool:
    return _name_of(node) == "redistribute" and _is_dtensor(node)


def _may_change_tensors(node: fx.Node) -> bool:
    name = _name_of(node)
    is_in_place = (
        name.partition(".")[0].endswith("_") or name == "setitem" or name in _IN_PLACE_OPERATORS
    )
    is_functional = getattr(node.target, "__module__", "") == "torch.nn.functional"
    has_flag = is_functional and any(e is True for e in (*node.args, node.kwargs.get("inplace")))
    return bool(is_in_place or has_flag or "out" in node.kwargs or node.target in MODE_SWITCHES)


def _call(before: fx.Node, function: Callable[..., Any], *args: Any) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(function, args)
    examples: Any = fx.map_arg(args, example_of)
    with getattr(examples[0], "_local_tensor", examples[0]).fake_mode:
        node.meta["example_value"] = function(*examples)
    node.meta |= {key: value for key, value in before.meta.items() if key == "f8c_block"}
    return node


def _local_tokens(node: fx.Node, user: fx.Node) -> fx.Node:
    if _wraps(node):
        return node.args[0]  # type: ignore[return-value]
    return _call(user, parallel.local_input, node, parallel.TOKENS * len(_placements(node)))


def _run_locally(node: fx.Node) -> None:
    """Does so if its operands are divided as its result is, or are vectors that each rank has."""
    result, by_tokens = example_of(node), _divides_tokens(node)
    is_local = _name_of(node) in (_ELEMENTWISE | _TOKENWISE if by_tokens else _ELEMENTWISE)
    leading = -1 if by_tokens else None
    tensors = [each for each in node.all_input_nodes if isinstance(example_of(each), Tensor)]
    if not (is_local and _is_sharded(node)) or not all(map(_is_dtensor, tensors)):
        return
    tokens = [
        each
        for each in tensors
        if _placements(each) == _placements(node)
        and same_sizes(example_of(each).shape[:leading], result.shape[:leading])
    ]
    vectors = [each for each in tensors if each not in tokens]
    is_replicated = all(by_tokens and p.is_replicate() for e in vectors for p in _placements(e))
    if not tokens or not is_replicated or any(example_of(each).ndim > 1 for each in vectors):
        return
    like = tokens[0].args[1] if tokens[0].target is parallel.global_like else tokens[0]
    style = parallel.TOKENS * len(_placements(node))
    for each in tokens:
        node.replace_input_with(each, _local_tokens(each, node))
    for each in vectors:
        node.replace_input_with(each, _call(node, parallel.local_weight, each, style))
    users = [*node.users]
    node.meta["example_value"] = result.to_local()
    wrapped = _call(node.next, parallel.global_like, node, like)
    for user in users:
        user.replace_input_with(node, wrapped)


def _converts(node: fx.Node) -> bool:
    """Whether a call of `redistribute` changes a type, in either pass."""
    asks = any(node.kwargs.get(each) for each in ("forward_dtype", "backward_dtype"))
    return asks or example_of(node).dtype != example_of(node.args[0]).dtype


def _merge_inputs(nodes: Sequence[fx.Node]) -> int:
    """Layers that take the same tensor through the same exchanges get one local input.

    Returns how many inputs that has saved.
    """

    def key_of(node: Any) -> object:
        if not (_name_of(node) == "from_local" or _redistributes(node)):
            return node
        value = example_of(node)
        layout = value.device_mesh, _placements(node), str(value.shape), value.dtype
        return _name_of(node), layout, str(node.kwargs), key_of(node.args[0])

    known: dict[object, fx.Node] = {}
    merged = 0
    for node in nodes:
        if _may_change_tensors(node):
            known.clear()
        elif node.target is parallel.local_input:
            first = known.setdefault((key_of(node.args[0]), node.args[1]), node)
            if first is not node:
                node.replace_all_uses_with(first)
                merged += 1
    return merged


def _is_exchange(node: fx.Node) -> bool:
    return _wraps(node) or _unwraps(node) or _redistributes(node)


def _writes_dtensor(node: fx.Node) -> bool:
    """Autograd records such a write on the DTensor, so its local part must not be used instead."""
    return _may_change_tensors(node) and any(map(_is_dtensor, node.all_input_nodes))


def _drop_wrapping(nodes: Sequence[fx.Node]) -> None:
    for node in nodes:
        source: Any = node.args[0] if node.args else None
        if _redistributes(node):
            if (
                _placements(node) == _placements(source)
                and _is_sharded(node)
                and not _converts(node)
            ):
                node.replace_all_uses_with(source)
        elif _unwraps(node) and _wraps(source) and _is_sharded(source):
            node.replace_all_uses_with(source.args[0])
        elif _is_dtensor(node):
            _run_locally(node)


def _drop_unused(nodes: Sequence[fx.Node]) -> None:
    for node in reversed(nodes):
        is_query = node.target is getattr and _is_dtensor(node.args[0])
        if (is_query or _is_exchange(node)) and not node.users:
            node.graph.erase_node(node)
        elif (
            node.users and all(_is_template_for(each, node) for each in node.users) and _wraps(node)
        ):
            min(node.users).prepend(node)


def _is_template_for(user: fx.Node, node: fx.Node) -> bool:
    return user.target is parallel.global_like and user.args[1] is node


def localize(nodes: Sequence[fx.Node]) -> tuple[list[fx.Node], int]:
    """Returns the run of nodes anew, and the number of inputs that now share another's exchanges.

    The local parts of parameters are taken before the run.
    """
    if not any(node.target is parallel.local_weight for node in nodes):
        return list(nodes), 0
    before, after = nodes[0].prev, nodes[-1].next
    switches_modes = any(node.target in MODE_SWITCHES for node in nodes)
    merged = 0
    if not switches_modes and not any(map(_writes_dtensor, nodes)):
        _drop_wrapping(nodes)
        merged = _merge_inputs(between(before, after))
    _drop_unused(between(before, after))
    for node in between(before, after):
        source: Any = node.args[0] if node.target is parallel.local_weight else None
        if source and source.op == "placeholder" and not switches_modes:
            if before.next is not node:
                before.append(node)
            before, node.meta["f8c_name"] = node, source.meta.get("f8c_name", "weight")
        elif _is_exchange(node):
            node.meta[IS_EXCHANGE] = True
            if _name_of(node) == "to_local":
                _wait_for(node)
    return between(before, after), merged


def _wait_for(node: fx.Node) -> None:
    """The fake result of a collective is a plain tensor, but the real one may not be yet."""
    users = [*node.users]
    waiting = _call(node.next, parallel.waited, node)
    waiting.meta[IS_EXCHANGE] = True
    for user in users:
        user.replace_input_with(node, waiting)


def gathered_tokens(node: fx.Node) -> fx.Node | None:
    """The DTensor of which a layer's local input is the all-gather, if nothing else reads that."""
    if node.target is not parallel.local_input or node.args[1] != parallel.COLUMNS:
        return None
    gather: Any = node.args[0]
    if not _redistributes(gather) or len(gather.users) > 1 or not _divides_tokens(gather.args[0]):
        return None
    sharded: fx.Node = gather.args[0]
    return None if _converts(gather) else sharded
