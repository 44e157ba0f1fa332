"""The regions that a model has run in, as text and as kernels."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from f8c import _native, _rules
from f8c._capture.trace import Declined, Trace
from f8c._errors import UnsupportedError
from f8c._lowering.aten import TensorMeta
from f8c._lowering.write import Layer, write_layer
from f8c._runtime.memory import native_device
from f8c._runtime.region import Region
from f8c._runtime.state import is_taken, state_in
from f8c._text import like_names


class PlacedRegion(NamedTuple):
    region: Region
    prefix: str
    """The path in the model at which the names in the region's text start."""
    layers: list[str]
    """The paths of the modules whose weights it multiplies with."""


def _input_width(layer: Any) -> int:
    return int(layer.weight.shape[-1 if isinstance(layer, nn.Linear) else 0])


def _alone(layer: Any) -> Iterator[Region]:
    """The region of a training call of a usual linear layer, in the type of its weight."""
    weight, bias = (
        each if each is None else TensorMeta.of(each)._replace(device=torch.device("cpu"))
        for each in (layer.weight, layer.bias)
    )
    if weight is not None and weight.dtype in _rules.WIDE_TYPES:
        x = weight._replace(shape=(_input_width(layer),), requires_grad=True)
        scale = TensorMeta.of(layer.weight_scale) if layer._f8c_is_stored else None
        operands = x, weight, bias, scale and scale._replace(device=x.device)
        yield write_layer(*operands, weight.dtype, Layer(layer._f8c_options, False, ""), True)


def _regions_within(model: nn.Module) -> Iterator[tuple[str, Any, list[tuple[Region, str]]]]:
    for name, module in model.named_modules():
        if is_taken(module):
            yield name, module, list(state_in(module).usage.regions.values())


def _is_part_of_a_region(module: nn.Module) -> bool:
    """Whether its layers last ran in a region that has parameters from outside it too."""
    return any(
        f".{scope}".endswith(f".{name}." if name else ".") and scope.removesuffix(".") != name
        for name, _, regions in _regions_within(module)
        for _, scope in regions
    )


def regions_of(
    model: nn.Module, is_alone: Callable[[Any], bool] | None = None
) -> list[PlacedRegion]:
    """The regions of the latest training call, block by block.

    A layer for which `is_alone` is true gives the region that it would have by itself.
    """
    found: dict[tuple[Region, str], list[str]] = {}
    for name, module, regions in _regions_within(model):
        path = f"{name}." if name else ""
        if is_alone and module._f8c_is_stock and is_alone(module):
            regions = [(each, "") for each in _alone(module)]
        for region, scope in regions:
            prefix = path.removesuffix(scope) if path.endswith(scope) else ""
            found.setdefault((region, prefix), []).append(name)
    # The regions of one block's call are adjacent, but in the order of their layers' names.
    calls: list[dict[int, PlacedRegion]] = []
    for (region, prefix), layers in found.items():
        is_same = calls and next(iter(calls[-1].values())).region.partition == region.partition
        if not is_same or region.position in calls[-1]:
            calls.append({})
        calls[-1][region.position] = PlacedRegion(region, prefix, layers)
    return [call[position] for call in calls for position in sorted(call)]


def _guess(module: nn.Module) -> list[PlacedRegion]:
    """All of the module as one function, for an input that fits its first layer."""
    layer: Any = next(filter(_rules.is_linear, module.modules()), None)
    if layer is None:
        return []
    with torch.inference_mode(False), torch.enable_grad():
        x = layer.weight.detach().new_empty(2, 2, _input_width(layer), requires_grad=True)
        try:
            regions = Trace("preview", {}, is_whole=True).preview(module, x)
        except Declined as error:
            message = f"call {type(module).__name__} before you read its .mlir. On a guessed input"
            raise UnsupportedError(f"{message}, {error}") from None
    return [PlacedRegion(each, "", []) for each in regions]


def _own_regions(module: nn.Module) -> list[PlacedRegion]:
    """Those whose parameters are all the module's own."""
    if _is_part_of_a_region(module):
        with contextlib.suppress(UnsupportedError):
            return _guess(module)
        return regions_of(module, lambda layer: not state_in(layer).usage.why_wide.get("weight"))
    if vars(module)["_f8c_conversion"].is_whole:
        return regions_of(module) or _guess(module)
    return regions_of(module, lambda layer: not state_in(layer).usage.why_wide)


def mlir_of(module: nn.Module) -> str:
    name = type(module).__name__
    if not is_taken(module):
        raise _native.Error(f"f8c no longer runs this {name}")
    regions = _own_regions(module)
    return "\n".join(
        each.region.text_as(f"{name}_{index}" if len(regions) > 1 else name, each.prefix)
        for index, each in enumerate(regions)
    )


class Step(NamedTuple):
    """One kernel or GEMM launch of a training step.

    Attributes:
        phase: "forward", "backward" or "update".
        kind: "kernel" or "gemm".
        bytes: The bytes read and written. Each buffer counts once.
    """

    phase: str
    kind: str
    name: str
    bytes: int
    flops: int


def _kernel_bytes(steps: list[Step]) -> int:
    return sum(each.bytes for each in steps if each.kind == "kernel")


@dataclass(frozen=True)
class ExplainedRegion:
    """The kernels and GEMMs of one region, which is one fused call.

    Attributes:
        layers: The names of the region's float8 layers.
        steps: The region's kernel and GEMM launches.
        bytes_per_token: How much each additional token adds to `kernel_bytes`. Weight casts do not
            depend on the token count, so they add nothing.
    """

    layers: list[str]
    steps: list[Step]
    bytes_per_token: float

    @property
    def kernel_bytes(self) -> int:
        """The bytes read and written outside the GEMMs, including by weight casts."""
        return _kernel_bytes(self.steps)


@dataclass(frozen=True)
class Explanation:
    """The result of `explain`. Printing it lists the launches, with identical regions shown once.

    Attributes:
        target: The CPU or GPU target for which the regions were planned.
        tokens: The token count of each region's call.
        regions: One entry per region (fused call), with its `layers`, its launches in `steps`, and
            its memory traffic outside the GEMMs in `kernel_bytes` and `bytes_per_token`.
    """

    target: str
    tokens: int
    regions: list[ExplainedRegion]

    def __str__(self) -> str:
        if not self.regions:
            return "f8c has run no region of this model; call it first."
        lines = [f"One training step on {self.target}, with {self.tokens} tokens"]
        by_name = {", ".join(each.layers): each for each in self.regions}
        for label, name in like_names({name: str(each.steps) for name, each in by_name.items()}):
            region = by_name[name]
            lines += ["", f"{label}:", f"  {'':10}{'':36}{'bytes':>16}{'FLOPs':>20}"]
            lines += [f"  {s.phase:10}{s.name:36}{s.bytes:16,}{s.flops:20,}" for s in region.steps]
            lines.append(
                f"  Outside the GEMMs: {region.kernel_bytes:,} bytes, "
                f"and {region.bytes_per_token:,.0f} for each further token"
            )
        return "\n".join(lines)


def explain(model: nn.Module, *, tokens: int = 1024, target: str | None = None) -> Explanation:
    """Lists the kernels and GEMMs of a converted model's training step, with bytes and FLOPs.

    The result covers each region (fused call) of the latest training call, so run the model first.

    Args:
        tokens: The token count of each region's call.
        target: "cpu", or a GPU such as "sm_90", which this machine need not have. Defaults to the
            device of the model's weights.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a torch.nn.Module, but got {type(model).__name__}")
    if tokens < 1:
        raise ValueError(f"expected at least 1 token, but got {tokens}")
    home = next((each.device for each in model.parameters() if each.is_cuda), None)
    target = target or native_device(home or torch.device("cpu")).target
    known: dict[str, tuple[list[Step], float]] = {}

    def steps_of(text: str, count: int) -> list[Step]:
        found = _native.explain(text, target, count)
        return [Step(each.phase, each.kind, each.name, each.bytes, each.flops) for each in found]

    regions = []
    for region, _, layers in regions_of(model):
        if region.text not in known:
            steps, twice = steps_of(region.text, tokens), steps_of(region.text, 2 * tokens)
            known[region.text] = steps, (_kernel_bytes(twice) - _kernel_bytes(steps)) / tokens
        names = [each or "the model" for each in layers]
        regions.append(ExplainedRegion(names, *known[region.text]))
    return Explanation(target, tokens, regions)
