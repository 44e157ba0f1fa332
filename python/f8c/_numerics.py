"""Measures what float8 does to one training step of a model."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.distributed.fsdp import FSDPModule
from torch.utils._pytree import tree_leaves

from f8c._native import Error
from f8c._runtime.probe import Probe, probing
from f8c._runtime.state import State, is_taken, state_in
from f8c._steps import modules_by_name

_SHOWN_LAYERS = 10
_EXPERT = re.compile(r"\[(\d+)\]")
Gradients = dict[str, Tensor | None]


class CastNumerics(NamedTuple):
    """The error of one float8 cast.

    Attributes:
        sqnr: The signal-to-quantization-noise ratio, in dB. Higher is better.
        amax: The largest absolute value before the cast.
        clipped: The fraction of the values that saturated.
        flushed: The fraction of the values that underflowed to zero.
    """

    sqnr: float
    amax: float
    clipped: float
    flushed: float


@dataclass
class LayerNumerics:
    """The error of one float8 layer.

    Attributes:
        gemms: Maps each GEMM, such as "gemm_output", to its SQNR in dB against an f32 GEMM of the
            uncast operands.
        casts: Maps each cast, such as "input", to its error. If several layers share the cast of an
            input, only the first layer lists it.
        gradient_error: The relative error of the weight's gradient, or None if there is no
            gradient.
    """

    name: str
    gemms: dict[str, float] = field(default_factory=dict)
    casts: dict[str, CastNumerics] = field(default_factory=dict)
    gradient_error: float | None = None

    @property
    def sqnr(self) -> float:
        """The lowest SQNR of the layer's GEMMs, in dB."""
        return min(self.gemms.values(), key=_badness, default=math.inf)


def _badness(sqnr: float) -> float:
    return -math.inf if math.isnan(sqnr) else sqnr


def _percent(share: float | None) -> str:
    return "frozen" if share is None else f"{100 * share:.1f} %"


@dataclass
class Numerics:
    """The result of `numerics`. Printing it shows the step's error and the worst layers.

    Attributes:
        gradient_error: The relative L2 error of all gradients together, against the gradients of
            the high-precision step.
        gradient_cosine: The cosine similarity of the float8 and high-precision gradients.
        layers: The float8 layers, sorted by signal-to-quantization-noise ratio (SQNR), worst first.
            Each entry has a `name`, `sqnr`, `gradient_error`, and dicts of its `gemms` and `casts`.
        first_nan: Names the first f8c tensor that held a NaN, or is empty.
        first_infinity: Names the first f8c tensor that held an infinity, or is empty.
    """

    __module__ = "f8c"
    gradient_error: float
    gradient_cosine: float
    layers: list[LayerNumerics]
    first_nan: str
    first_infinity: str

    def table(self, count: int | None = None) -> str:
        """Formats the `count` worst layers as a table. By default, the table has every layer."""
        rows = [("layer", "worst GEMM", "dB", "worst cast", "dB", "flushed", "gradient error")]
        for each in self.layers[:count]:
            gemm = min(each.gemms, key=lambda name: _badness(each.gemms[name]))
            use = min(each.casts, key=lambda name: _badness(each.casts[name].sqnr), default="")
            cast = each.casts.get(use)
            of_cast = (f"{cast.sqnr:.1f}", _percent(cast.flushed)) if cast else ("", "")
            error = _percent(each.gradient_error)
            rows.append((each.name, gemm, f"{each.sqnr:.1f}", use, *of_cast, error))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map("{:{}{}}".format, row, "<<><>>>", widths)) for row in rows)

    def __str__(self) -> str:
        lines = [
            f"The step's gradient is {_percent(self.gradient_error)} off that of high precision, "
            f"with a cosine of {self.gradient_cosine:.4f}."
        ]
        firsts = {"infinity": self.first_infinity, "NaN": self.first_nan}
        lines += [f"The first {what} is in {where}." for what, where in firsts.items() if where]
        shown = min(_SHOWN_LAYERS, len(self.layers))
        lines += ["", f"The worst {shown} of {len(self.layers)} layers:", self.table(shown)]
        return "\n".join(lines)

    __repr__ = __str__


def _reshard(model: nn.Module) -> None:
    """FSDP2 may have left gathered parameters in place of the ones that get the gradients."""
    for each in model.modules():
        if isinstance(each, FSDPModule):
            each.reshard()


@contextlib.contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """Starts with no gradients, and puts back those, the buffers, the histories and the seeds."""
    _reshard(model)
    gradients = {each: each.grad for each in model.parameters()}
    buffers = {each: each.clone() for each in model.buffers()}
    states = [state_in(each) for each in model.modules() if is_taken(each)]
    histories = [(each.save(), each.has_trained) for each in states]
    gpus = {each.device for each in gradients if each.is_cuda}
    model.zero_grad()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for parameter, gradient in gradients.items():
            parameter.grad = gradient
        for buffer, values in buffers.items():
            buffer.detach().copy_(values)
        for state, (saved, has_trained) in zip(states, histories, strict=True):
            state.load(saved)
            state.has_trained = has_trained


@contextlib.contextmanager
def _wide(model: nn.Module) -> Iterator[None]:
    """A converted module without options runs its own forward."""
    options = {each: vars(each)["_f8c_options"] for each in model.modules() if is_taken(each)}
    for module in options:
        vars(module)["_f8c_options"] = ""
    try:
        yield
    finally:
        for module, encoded in options.items():
            vars(module)["_f8c_options"] = encoded


def _gradients_of(model: nn.Module, step: Callable[[], object], probe: Probe | None) -> Gradients:
    """A compiled graph calls f8c where no probe can choose its code, so it runs eagerly."""
    parts = list(model.modules())
    is_compiled = any(each._compiled_call_impl or "_orig_mod" in each._modules for each in parts)
    stance = torch.compiler.set_stance("force_eager") if is_compiled else contextlib.nullcontext()
    with _leaving_no_trace(model), probing(probe), stance:
        if isinstance(loss := step(), Tensor):
            loss.backward()
        _reshard(model)
        return {
            f"{name}.{key}".lstrip("."): parameter.grad
            for name, module in modules_by_name(model).items()
            for key, parameter in module.named_parameters(recurse=False)
        }


@contextlib.contextmanager
def _noting_inputs(model: nn.Module, inputs: list[Tensor]) -> Iterator[None]:
    """Adds copies of the tensors of the model's first call. Later ones may depend on results."""

    def note(_: nn.Module, *arguments: object) -> None:
        hook.remove()
        inputs.extend(e.detach().clone() for e in tree_leaves(arguments) if type(e) is Tensor)

    with model.register_forward_pre_hook(note, with_kwargs=True) as hook:
        yield


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first.nan_to_num(), second.nan_to_num())


def _sums(got: Tensor | None, want: Tensor) -> Tensor:
    """Of the squares of the error, of `want` and of `got`, and of their products.

    The result has a row of those four for each matrix of a stack, or else one row.
    """
    got, want = (torch.zeros_like(want) if got is None else got).float(), want.float()
    pairs = (got - want, got - want), (want, want), (got, got), (got, want)
    dims = [*range(want.dim() > 2, want.dim())]
    sums = [(a * b).sum(dims, dtype=torch.float64) for a, b in pairs]
    whole = [each.full_tensor() if hasattr(each, "full_tensor") else each for each in sums]
    return torch.stack(whole, -1).view(-1, 4).cpu()


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan if math.isnan(part) else math.inf if part else 0.0


def _gradient_error(sums: Tensor, state: State, weight: str, expert: str) -> float:
    """Under expert parallelism a rank numbers only its own experts, so each has the stack's."""
    products = [each for region, _ in state.usage.regions.values() for each in region.products]
    is_whole = expert and any((e.weight, e.experts) == (weight, len(sums)) for e in products)
    error, of_want, *_ = (sums[int(expert)] if is_whole else sums.sum(0)).tolist()
    return math.sqrt(_ratio(error, of_want))


def _layers(model: nn.Module, probe: Probe, sums: dict[str, Tensor]) -> list[LayerNumerics]:
    """Each expert is a layer. A layer that ran in several regions keeps its worst figures."""
    paths: dict[State, str] = {
        state_in(v): k for k, v in modules_by_name(model).items() if is_taken(v)
    }
    layers: dict[str, LayerNumerics] = {}

    def locate(name: str) -> tuple[LayerNumerics, str]:
        label, _, rest = name.partition("/")
        scopes = [each for each in probe.scopes_of(label) if rest.startswith(each[0])]
        scope, state = max(scopes or probe.scopes_of(label), key=lambda each: len(each[0]))
        expert = "".join(_EXPERT.findall(rest))
        # A repeated name ends with a number.
        own = _EXPERT.sub("", rest.removeprefix(scope)).rstrip(".0123456789")
        weight, _, use = own.rpartition(".")
        path = f"{paths.get(state, state.usage.name)}.{weight}".lstrip(".")
        key = path.removesuffix(".weight") + (expert and f"[{expert}]")
        if key not in layers:
            error = _gradient_error(sums[path], state, weight, expert) if path in sums else None
            layers[key] = LayerNumerics(key, gradient_error=error)
        return layers[key], use

    report = probe.recorder.report()
    for gemm in report.gemms:
        layer, use = locate(gemm.name)
        layer.gemms[use] = min(gemm.sqnr, layer.gemms.get(use, math.inf), key=_badness)
    for cast in report.casts:
        layer, use = locate(cast.name)
        own = CastNumerics(cast.sqnr, cast.amax, cast.clipped_share, cast.flushed_share)
        layer.casts[use] = min(own, layer.casts.get(use, own), key=lambda e: _badness(e.sqnr))
    return [each for each in layers.values() if each.gemms]


def _in_words(place: str, probe: Probe) -> str:
    """Replaces the label at the end of the recorder's description by the names of its layers."""
    what, _, label = place.rpartition(", in layer ")
    names = [state.usage.name for _, state in probe.scopes_of(label.strip("'"))] if place else []
    return f"{what}, in the call of {', '.join(names)}" if names else what


def numerics(model: nn.Module, step: Callable[[], object]) -> Numerics:
    """Measures float8's error by running one training step in float8 and again in high precision.

    High precision is the model's own dtype. The model's gradients, buffers and amax histories, and
    the random number generators, are left unchanged. Under FSDP2 or tensor parallelism, the call is
    collective.

    Args:
        model: A converted model.
        step: A function that returns the loss of one batch, or calls `backward` itself and returns
            None. It must use the same batch each time, and must not step an optimizer.
    """
    if not isinstance(model, nn.Module) or not callable(step):
        raise TypeError("expected a torch.nn.Module, and a function that returns its loss")
    if not any(map(is_taken, model.modules())):
        raise Error("no layer of the model is float8; convert it first")
    batches: tuple[list[Tensor], list[Tensor]] = [], []
    with _noting_inputs(model, batches[0]):
        got = _gradients_of(model, step, probe := Probe())
    with _noting_inputs(model, batches[1]), _wide(model):
        want = _gradients_of(model, step, None)
    if not all(map(_are_equal, *batches)):
        raise Error("the step gave the model another batch in its second run; fetch one beforehand")
    # A tied weight has a gradient under each of its names, and counts once.
    sums = {name: _sums(got[name], each) for name, each in want.items() if each is not None}
    if not sums:
        raise Error(
            "the step gave the model no gradient; it must return the loss, or call backward"
        )
    once = {id(want[name]): each for name, each in sums.items()}.values()
    error, of_want, of_got, product = torch.cat([*once]).sum(0).tolist()
    report = probe.recorder.report()
    return Numerics(
        gradient_error=math.sqrt(_ratio(error, of_want)),
        gradient_cosine=_ratio(product, math.sqrt(of_want * of_got)),
        layers=sorted(_layers(model, probe, sums), key=lambda each: _badness(each.sqnr)),
        first_nan=_in_words(report.first_nan, probe),
        first_infinity=_in_words(report.first_infinity, probe),
    )
