"""Reviews a module's part of a graph while Dynamo is still tracing it, for f8c or for the user.

The review names the module's tensors, turns its products with bare parameters into float8 ops, and
keeps routers and widened products wide. All backends then see the same float8 ops. The functions
that Dynamo calls here run once, as it traces, and leave nothing in the graph but those changes.
"""

import contextlib
import itertools
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator

from f8c import _bare, _rules
from f8c._capture import inductor
from f8c._capture.products import (
    BareProduct,
    find_bare_products,
    is_ranked,
    is_widening,
    paths_in_other_products,
)
from f8c._errors import UnsupportedError
from f8c._fusion.nodes import example_of
from f8c._linear import LINEAR, why_unsupported
from f8c._options import LayerOptions, decode_options
from f8c._runtime.state import HANDLE, state_in, state_of
from f8c._runtime.usage import Usage
from f8c._torch_state import ModeState


class _Claim(NamedTuple):
    """A bare product that is to become an op, once its owner's handle is in the graph."""

    owner: str
    product: BareProduct
    options: LayerOptions


_starts: "weakref.WeakKeyDictionary[fx.Graph, list[tuple[int, ModeState]]]" = (
    weakref.WeakKeyDictionary()
)
"""For each call that is being traced, how many ops came before it, and the modes at its start."""
_claims: list[_Claim] = []
"""Dynamo's lock guards it."""
_usages: "weakref.WeakKeyDictionary[fx.Node, Usage]" = weakref.WeakKeyDictionary()
"""Of the layer behind each float8 op."""


class _OwnTrace(threading.local):
    is_tracing = False


_own = _OwnTrace()


def _output() -> Any:
    return InstructionTranslator.current_tx().output


def _ops_of(graph: fx.Graph) -> list[fx.Node]:
    return [each for each in graph.nodes if each.op != "placeholder"]


def _real_inputs() -> dict[fx.Node, Tensor]:
    """The tensor of this call for each input of the graph, which may be a checkpoint's subgraph."""
    inputs = _output().root_tracer.graph.find_nodes(op="placeholder")
    given = [e for e in inputs if "grapharg" in e.meta and isinstance(example_of(e), Tensor)]
    by_fake = {id(example_of(each)): each.meta["grapharg"].example for each in given}
    nodes = _output().current_tracer.graph.find_nodes(op="placeholder")
    return {node: by_fake[key] for node in nodes if (key := id(example_of(node))) in by_fake}


def _name_inputs(module: nn.Module, real: dict[fx.Node, Tensor]) -> None:
    """An enclosing module's review puts longer names in place of these."""
    parts = module.named_modules()
    handles = ((f"{path}.{HANDLE}".lstrip("."), vars(each).get(HANDLE)) for path, each in parts)
    tensors = itertools.chain(module.named_parameters(), module.named_buffers(), handles)
    names = {id(tensor): name for name, tensor in tensors}
    for node, tensor in real.items():
        if id(tensor) in names:
            node.meta["f8c_name"] = names[id(tensor)]


def _review_layers(nodes: Sequence[Any]) -> None:
    for node in nodes:
        if node.target is LINEAR and (usage := _usages.get(node)):
            options = decode_options(node.args[4])
            if options.insists or options.why_wide:
                continue
            reason = _rules.why_demoted(usage.demotions.get("weight", ""), example_of(node).dtype)
            if reason := _rules.ROUTER if is_ranked(node) else reason:
                usage.demote("weight", reason)
                node.update_arg(4, options._replace(why_wide=reason).encode())


def _claim_for(module: nn.Module, found: BareProduct) -> _Claim | None:
    result = example_of(found.node)
    product = _bare.Product(
        sources=found.sources,
        outputs=result.shape[-1],
        dtype=result.dtype,
        is_transposed=found.is_transposed,
        is_widened=is_widening(found.weight),
        is_ranked=is_ranked(found.node),
        is_grouped=found.ends is not None,
    )
    if (decision := _bare.decide(module, product)) is None:
        return None
    owner, options = decision
    if options.why_wide and product.is_grouped:
        return None
    bias = None if found.bias is None else example_of(found.bias)
    if reason := why_unsupported(example_of(found.x), example_of(found.weight), bias):
        _fall_back(state_in(module.get_submodule(owner)).usage, options.weight, reason)
        return None
    return _Claim(owner, found, options)


def _fall_back(usage: Usage, weight: str, reason: str) -> None:
    """A trace serves other calls and other blocks, which only running each part can report."""
    if _own.is_tracing:
        raise UnsupportedError(f"'{usage.name}' is not float8, since {reason}")
    usage.fall_back(weight, reason)


@contextlib.contextmanager
def own_trace() -> Iterator[None]:
    """Marks a trace as f8c's, and not the user's."""
    _own.is_tracing = True
    try:
        yield
    finally:
        _own.is_tracing = False


@torch.compiler.assume_constant_result
def begin() -> bool:
    graph = _output().current_tracer.graph
    _starts.setdefault(graph, []).append((len(_ops_of(graph)), ModeState.current()))
    return True


@torch.compiler.assume_constant_result
def review(handle: Tensor, options: str) -> tuple[str, ...]:
    """Returns the paths of the modules that own bare products. Call `claim` for each in turn."""
    module: Any = state_of(handle).owner()
    graph = _output().current_tracer.graph
    # After a graph break, the call began in an earlier graph.
    start, modes = _starts[graph].pop() if _starts.get(graph) else (0, None)
    nodes = _ops_of(graph)[start:]
    _name_inputs(module, _real_inputs())
    _claims.clear()
    with _rules.inside(module):
        _review_layers(nodes)
        if decode_options(options).is_block or _rules.is_linear(module):
            products = [*find_bare_products(nodes)]
            _claims.extend(filter(None, (_claim_for(module, each) for each in products)))
            for usage in _bare.layers_among(module, paths_in_other_products(nodes, products)):
                _fall_back(usage, "weight", _bare.UNKNOWN_FORM)
            if _rules.is_linear(module) and not _claims and modes is not None:
                _fall_back(state_in(module).usage, "weight", _bare.NO_PRODUCT)
            if modes is not None and not _own.is_tracing:
                inductor.mark_block(nodes, modes)
    return tuple(dict.fromkeys(each.owner for each in _claims))


def claim(path: str, handle: Tensor, options: str, is_sharded: bool) -> None:
    """Dynamo traces this, and so guards the last three arguments."""

    def rewrite(context: Any) -> None:
        owner, _, sharded = (
            context.get_local(name).as_python_constant()
            for name in ("path", "options", "is_sharded")
        )
        proxy = context.get_local("handle").as_proxy()
        if (tracer := _output().current_tracer).parent is not None:
            proxy = tracer.maybe_lift_tracked_freevar_to_input(proxy)
        proxy.node.meta["f8c_name"] = f"{owner}.{HANDLE}".lstrip(".")
        for _, product, settings in [each for each in _claims if each.owner == owner]:
            node, operands = product.node, (product.x, product.weight, product.bias, proxy.node)
            node.op, node.target, node.kwargs = "call_function", LINEAR, {}
            node.args = *operands, settings.encode(), sharded, None, product.ends
        _claims[:] = [each for each in _claims if each.owner != owner]

    comptime(rewrite)


@torch.compiler.assume_constant_result
def note_layer(handle: Tensor) -> bool:
    """Says whose the latest op is."""
    graph, state = _output().current_tracer.graph, state_of(handle)
    node = next(iter(reversed(graph.nodes)))
    usage = _usages[node] = state.usage
    # A layer that is traced by itself has no enclosing module whose review names its tensors.
    if _own.is_tracing and not _starts.get(graph) and (layer := state.owner()) is not None:
        _name_inputs(layer, _real_inputs())

    def demote_router() -> None:
        is_intact = not node._erased and example_of(node) is not None
        if is_intact and not decode_options(node.args[4]).insists and is_ranked(node):
            usage.demote("weight", _rules.ROUTER)

    # A trace that fails gets no review, but the loop over experts that ends it follows the router.
    if _own.is_tracing:
        _output().add_cleanup_hook(demote_router)
    return True


@torch.compiler.assume_constant_result
def note_fallback(handle: Tensor, reason: str, weight: str = "weight") -> bool:
    _fall_back(state_of(handle).usage, weight, reason)
    return True
