"""The calls that convert a model, and that undo it."""

import copy
from typing import Any

from torch import nn

from f8c import _heads, _rules, _stored
from f8c._conversion import Conversion, Filter, apply, why_not_float8
from f8c._errors import UnsupportedError
from f8c._module import Compiled, release
from f8c._native import Checkpoint, Error
from f8c._recipe import recipe_text
from f8c._report import Report
from f8c._runtime.state import is_taken


def _settings(
    module: object, recipe: object, checkpoint: str, memory_budget: Any, **flags: Any
) -> dict[str, Any]:
    _rules.check_module(module)
    if checkpoint not in Checkpoint.__members__:
        policies = ", ".join(map(repr, Checkpoint.__members__))
        raise ValueError(f"expected checkpoint to be one of {policies}, but got {checkpoint!r}")
    for name, value in flags.items():
        if not isinstance(value, bool):
            raise TypeError(f"expected {name} to be True or False, but got {value!r}")
    is_number = isinstance(memory_budget, int | float) and not isinstance(memory_budget, bool)
    if memory_budget is not None and not (is_number and 0 <= memory_budget < 2**63):
        raise ValueError(
            f"expected memory_budget to be a number of bytes, but got {memory_budget!r}"
        )
    flags["float8_all_gather"] |= getattr(recipe, "enable_fsdp_float8_all_gather", False)
    limit = int(memory_budget) if is_number else None
    return {"recipe": recipe_text(recipe), "checkpoint": checkpoint, "memory_budget": limit} | flags


def convert(
    model: nn.Module,
    recipe: object = "tensorwise",
    *,
    filter: Filter | None = None,
    insist: Filter | bool = False,
    checkpoint: str = "none",
    float8_all_gather: bool = False,
    keep_casts: bool = False,
    fuse_accumulation: bool = False,
    memory_budget: int | None = None,
    fuse_loss: bool = False,
) -> Report:
    """Converts the linear layers and experts of `model` to float8, in place.

    f8c also fuses the norms, activations, RoPE and residuals between the layers. Each fused call is
    a region. The training loop stays the same, and does not need `torch.compile`.

    Args:
        recipe: How tensors are scaled and cast. Either a preset with optional overrides, such as
            "delayed, input = <history = 4>", or a torchao `Float8LinearConfig`.
        filter: A function `(module, name)` that selects the layers to convert, like torchao's
            `module_filter_fn`. Other layers are unchanged, even if they are float8 already. The
            filter also receives each module that owns experts' weights, and layers added later.
        insist: A function like `filter`, or True for all layers. Converts layers that stay in high
            precision by default: routers, layers with fewer than 16 outputs, and layers that the
            model upcasts to f32.
        checkpoint: The activation checkpointing policy of each region. From the least recomputation
            to the most: "none", "selective", "amax" or "full".
        float8_all_gather: Makes FSDP2 all-gather the weights in float8.
        keep_casts: Casts each weight once per optimizer step, and caches the casts across
            micro-batches. Results are bit-identical.
        fuse_accumulation: Makes each weight gradient's GEMM add directly into an existing `grad`.
        memory_budget: A limit in bytes on what all of the model's regions save for backward, plus
            one call's scratch memory. f8c chooses the cheapest recomputation that fits.
        fuse_loss: Fuses a Hugging Face causal model's output head with its loss, as
            `linear_cross_entropy` does. A call with labels then returns no logits.

    Returns:
        A `Report` of which layers are float8 and which are fused.
    """
    settings = _settings(
        model,
        recipe,
        checkpoint,
        memory_budget,
        float8_all_gather=float8_all_gather,
        keep_casts=keep_casts,
        fuse_accumulation=fuse_accumulation,
        fuse_loss=fuse_loss,
    )
    is_filter = filter is None or callable(filter)
    if not (is_filter and (isinstance(insist, bool) or callable(insist))):
        raise TypeError("expected filter and insist to be functions of a layer and its name")
    settings |= {"strict": False, "has_filter": filter is not None, "insists": insist is True}
    conversion = Conversion(settings, filter, insist)
    if fuse_loss:
        _heads.check(model, lambda head: why_not_float8(model, conversion, head))
    apply(model, conversion)
    for each in _heads.causal_models(model) if fuse_loss or filter is None else ():
        (_heads.fuse if fuse_loss else _heads.unfuse)(each)
    return Report(model)


def _twin_of(module: nn.Module, twins: dict[nn.Module, nn.Module]) -> nn.Module:
    """A copy of its tree, with the same tables of parameters and buffers."""
    if module not in twins:
        twin = twins[module] = object.__new__(type(module))
        for name, value in vars(module).items():
            is_own = isinstance(value, dict | set) and name not in ("_parameters", "_buffers")
            vars(twin)[name] = copy.copy(value) if is_own else value
        vars(twin).pop("_compiled_call_impl", None)
        for name, child in module._modules.items():
            twin._modules[name] = None if child is None else _twin_of(child, twins)
        release(twin)
    return twins[module]


def compile(
    module: nn.Module,
    recipe: object = "tensorwise",
    *,
    checkpoint: str = "none",
    float8_all_gather: bool = False,
    keep_casts: bool = False,
    fuse_accumulation: bool = False,
    memory_budget: int | None = None,
) -> Compiled:
    """Returns a new module that runs all of `module` as one fused f8c function.

    The new module shares the original's parameters, and its `mlir` attribute holds the function.
    The arguments are those of `convert`, but every matmul with a weight runs in float8. A call that
    does not fit one function raises `UnsupportedError`.
    """
    settings = _settings(
        module,
        recipe,
        checkpoint,
        memory_budget,
        float8_all_gather=float8_all_gather,
        keep_casts=keep_casts,
        fuse_accumulation=fuse_accumulation,
    ) | {"strict": True}
    twin = None if "forward" in vars(module) else _twin_of(module, {})
    if twin is not None:
        apply(twin, Conversion(settings, None, True))
    if not isinstance(twin, Compiled):
        name = type(module).__name__
        raise UnsupportedError(f"f8c cannot compile {name}: its forward is replaced or wrapped")
    return twin


def store_frozen(model: nn.Module) -> list[str]:
    """Replaces the frozen weights of a converted model's float8 layers with their float8 casts.

    The high-precision values are discarded and cannot be recovered. A weight that another module
    shares stays in high precision. Call this function before sharding the model.

    Returns:
        The names of the layers that were changed.
    """
    _rules.check_module(model)
    layers = {k: v for k, v in model.named_modules() if _rules.is_linear(v) and is_taken(v)}
    if not layers:
        raise Error("no layer of the model is float8; convert it first")
    _stored.mark_ties(model)
    reasons = {name: _stored.why_not_storable(layer) for name, layer in layers.items()}
    for name, reason in reasons.items():
        if reason in (_stored.SHARDED, _stored.BORROWED):
            raise Error(f"cannot store the weight of '{name}': {reason}")
    names = [name for name, reason in reasons.items() if not reason]
    if not names and not any(map(_stored.is_stored, layers.values())):
        name, reason = next(iter(reasons.items()))
        raise Error(f"no weight can be stored in float8; of '{name}', for one, {reason}")
    for name in names:
        _stored.store(layers[name])
    return names


def revert(model: nn.Module) -> None:
    """Undoes `convert` in place, and discards the model's amax histories.

    Weights that are stored in float8 are dequantized to high precision.
    """
    for module in model.modules():
        _stored.unstore(module)
        release(module)
