"""Reviews a module's part of a graph while Dynamo is still tracing it, for f8c or for the user.

The review names the module's tensors, turns its products with bare parameters into float8 ops, and
keeps routers and widened products wide. All backends then see the same float8 ops. The functions
that Dynamo calls here run once, as it traces, and leave nothing in the graph but those changes.
"""

import itertools
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch._dynamo.comptime import comptime
from torch._dynamo.symbolic_convert import InstructionTranslator

from f8c import _rules
from f8c._capture import inductor, trace
from f8c._capture.products import BareProduct, feeds_topk, find_bare_products, is_explicit_f32
from f8c._fusion.expand import example_of
from f8c._linear import LINEAR, why_unsupported
from f8c._options import LayerOptions, decode_options
from f8c._runtime.state import HANDLE, state_in, state_of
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


def _why_wide(node: fx.Node, options: LayerOptions, demotion: str) -> str:
    result = example_of(node)
    if options.insists:
        return ""
    if result.shape[-1] <= _rules.MAX_EXPERTS and feeds_topk(node):
        return _rules.ROUTER
    return _rules.why_demoted(demotion, result.dtype)


def _review_layers(nodes: list[Any], real: dict[fx.Node, Tensor]) -> None:
    for node in nodes:
        if node.target is LINEAR and node.args[3] in real:
            usage, options = state_of(real[node.args[3]]).usage, decode_options(node.args[4])
            demotion = usage.demotions.get(options.weight, "")
            if reason := options.why_wide or _why_wide(node, options, demotion):
                usage.demote(options.weight, reason)
                node.update_arg(4, options._replace(why_wide=reason).encode())


def _lineage(module: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
    """The modules that hold the tensor at `path`, from the innermost."""
    parts = path.split(".")
    for count in reversed(range(len(parts))):
        yield (name := ".".join(parts[:count])), module.get_submodule(name)


def _claim_for(
    module: nn.Module, product: BareProduct, own: set[str], trained: set[str]
) -> _Claim | None:
    """A product's histories belong to the innermost converted module that holds its weight."""
    path = next((each for each in product.sources if each in trained), product.sources[0])
    if path not in own:
        return None
    lineage = list(_lineage(module, path))
    if any(_rules.LEFT in vars(each) and _rules.is_linear(each) for _, each in lineage):
        return None
    name, owner = next((name, each) for name, each in lineage if HANDLE in vars(each))
    weight = path.removeprefix(f"{name}.") if name else path
    options = decode_options(vars(owner)["_f8c_options"])
    is_layers = weight == "weight" and _rules.is_linear(owner)
    is_attention = isinstance(lineage[0][1], nn.MultiheadAttention)
    is_allowed = options.takes_bare_products and (path in trained or options.insists)
    if is_attention or not (is_layers or is_allowed):
        return None
    options = options._replace(weight=weight, is_transposed=product.is_transposed)
    result, reason = example_of(product.node), ""
    if not (is_layers or options.insists):
        parent = lineage[1][1] if lineage[1:] else None
        if _rules.is_router(path, result.shape[-1], lineage[0][1], parent):
            reason = _rules.ROUTER
        elif result.shape[-1] < _rules.MIN_OUTPUTS:
            reason = _rules.FEW_OUTPUTS
    if result.dtype == torch.float32 and is_explicit_f32(product.weight) and not options.insists:
        reason = reason or _rules.WIDENED
    usage = state_in(owner).usage
    bias = None if product.bias is None else example_of(product.bias)
    if unsupported := why_unsupported(example_of(product.x), example_of(product.weight), bias):
        usage.fall_back(weight, unsupported)
        return None
    if reason := reason or _why_wide(product.node, options, usage.demotions.get(weight, "")):
        usage.demote(weight, reason)
    return _Claim(name, product, options._replace(why_wide=reason))


@torch.compiler.assume_constant_result
def begin() -> bool:
    graph = _output().current_tracer.graph
    _starts.setdefault(graph, []).append((len(_ops_of(graph)), ModeState.current()))
    return True


@torch.compiler.assume_constant_result
def review(handle: Tensor, options: str) -> tuple[str, ...]:
    """Returns the paths of the modules that own bare products. Call `claim` for each in turn."""
    module: Any = state_of(handle).owner()
    graph, real = _output().current_tracer.graph, _real_inputs()
    # After a graph break, the call began in an earlier graph.
    start, modes = _starts[graph].pop() if _starts.get(graph) else (0, None)
    nodes = _ops_of(graph)[start:]
    _name_inputs(module, real)
    _claims.clear()
    with _rules.inside(module):
        _review_layers(nodes, real)
        if decode_options(options).is_block:
            trained = {name for name, _ in module.named_parameters()}
            own = trained | {name for name, _ in module.named_buffers()}
            found = (_claim_for(module, each, own, trained) for each in find_bare_products(nodes))
            _claims.extend(each for each in found if each)
            if modes is not None and not trace.is_own():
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
            node.args = *operands, settings.encode(), sharded
        _claims[:] = [each for each in _claims if each.owner != owner]

    comptime(rewrite)


@torch.compiler.assume_constant_result
def note_fallback(handle: Tensor, reason: str) -> bool:
    state_of(handle).usage.fall_back("weight", reason)
    return True
