"""Float8 training in torchtitan."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
import torch_remat
from torch import Tensor, nn
from torch._subclasses.fake_tensor import is_fake
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.state_dict_loader import load
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.config.transform import QuantizationConverter
from torchtitan.distributed.activation_remat import DefaultActivationRematConfig
from torchtitan.models.common.attention import GQAttention
from torchtitan.models.common.decoder import TransformerBlock
from torchtitan.models.common.linear import (
    ColumnParallelLinear,
    GroupedLinear,
    Linear,
    RowParallelLinear,
)
from torchtitan.models.common.moe import MoE
from torchtitan.models.common.rope import ComplexRoPE, CosSinRoPE, RoPE

import f8c
from f8c._experts import multiply_groups
from f8c._product import multiply
from f8c.trainers._checkpoints import KEY, own_rank, pack, restore

__all__ = ["Float8CheckpointManager", "Float8Converter"]

_Filter = Callable[[nn.Module, str], bool]


class _LinearMixin(nn.Module):
    """Runs a layer's matmul in f8c. Torchtitan still runs the tensor-parallel collectives."""

    _f8c_multiplies_itself = True

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        # A layer that the filter refuses keeps torchtitan's product, which cannot be traced.
        if isinstance(self, f8c.Compiled) or torch.compiler.is_compiling():
            return multiply(self, input, weight, bias)
        return super()._linear(input, weight, bias)  # type: ignore[misc]


class _GroupedMixin(nn.Module):
    """Runs the experts' grouped matmul in f8c. Torchtitan still runs the all-to-alls."""

    _f8c_multiplies_groups = True

    def _grouped_mm(self, *, input_RI: Tensor, weight_EOI: Tensor, offsets_E: Tensor) -> Any:
        if getattr(self, "_f8c_options", "") and getattr(self, "_f8c_has_experts", False):
            return multiply_groups(self, "weight", input_RI, weight_EOI, None, offsets_E)
        operands = {"input_RI": input_RI, "weight_EOI": weight_EOI, "offsets_E": offsets_E}
        return super()._grouped_mm(**operands)  # type: ignore[misc]


def _rotate(cache: Tensor, *arguments: Any, **options: Any) -> Any:
    """Applies RoPE through a temporary module holding `cache`, as graphs cannot pass modules."""
    rope = object.__new__(ComplexRoPE if cache.is_complex() else CosSinRoPE)
    nn.Module.__init__(rope)
    rope.cache = cache
    # The subclasses' forward only adds a `torch.compile`, which must not run on fake tensors.
    return (RoPE if is_fake(cache) else type(rope)).forward(rope, *arguments, **options)


torch.compiler.allow_in_graph(_rotate)


class _RopeMixin(nn.Module):
    """Makes RoPE a single opaque call in a block's graph.

    Tracing RoPE would bypass the kernel that torchtitan compiles for it. `ComplexRoPE` also calls
    an `autograd.Function`, which would prevent f8c from capturing the block.
    """

    cache: Tensor

    def forward(
        self, query: Tensor, key: Any = None, positions: Any = None, *, inverse: bool = False
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _rotate(self.cache, query, key, positions, inverse=inverse)
        return super().forward(query, key, positions, inverse=inverse)


class _BlockMixin(nn.Module):
    """Keeps torchtitan's default rematerialization from recomputing a fused block.

    `torch_remat` recomputes everything outside its saved regions, and cannot see regions inside a
    captured graph. So if the policy saves all of a block's regions, the whole block is wrapped in
    one saved region.
    """

    def configure_remat_regions(
        self, save_patterns: Sequence[str], recompute_patterns: Sequence[str] = ()
    ) -> None:
        super().configure_remat_regions(save_patterns, recompute_patterns)  # type: ignore[misc]
        is_dense = not any(isinstance(each, MoE) for each in self.modules())
        # The default policy recomputes only a product of the routed experts.
        without_effect = DefaultActivationRematConfig().recompute_regions if is_dense else []
        if "*" in save_patterns and set(recompute_patterns).issubset(without_effect):
            vars(self)["forward"] = torch_remat.region(self.forward, "f8c", recompute=False)


def _mixin_for(module_class: type[Any], parent: object) -> Any:
    # Other subclasses of these compute their results in ways of their own.
    if module_class in (Linear, ColumnParallelLinear, RowParallelLinear):
        return _LinearMixin
    if getattr(module_class, "_grouped_mm", None) is GroupedLinear._grouped_mm:
        return _GroupedMixin
    # Other attentions choose a faster path by the exact class of their RoPE.
    if module_class in (ComplexRoPE, CosSinRoPE) and isinstance(parent, GQAttention.Config):
        return _RopeMixin
    return _BlockMixin if issubclass(module_class, TransformerBlock) else None


@functools.cache
def _mixed_config(module_class: Any, mixin: Any) -> Any:
    """Returns a config class that builds a subclass of `mixin` and `module_class`."""

    class Mixed(mixin, module_class):  # type: ignore[misc]
        @dataclass(kw_only=True, slots=True)
        class Config(module_class.Config):  # type: ignore[misc]
            pass

    Mixed.__name__ = Mixed.__qualname__ = module_class.__name__
    Mixed.Config.__qualname__ = f"{module_class.__name__}.Config"
    return Mixed.Config


def _values(config: Any) -> dict[str, Any]:
    return {each.name: getattr(config, each.name) for each in fields(config) if each.init}


def _convert(model: nn.Module, config: "Float8Converter.Config") -> None:
    def is_wanted(layer: nn.Module, name: str) -> bool:
        is_mixed = isinstance(layer, _LinearMixin | _GroupedMixin)
        return is_mixed and (not config.filter or config.filter(layer, name))

    f8c.convert(model, **_values(config) | {"filter": is_wanted})


@functools.cache
def _converting(model_config: Any) -> Any:
    """Returns a subclass of a model's config whose `build` also converts the model to float8."""

    @dataclass(kw_only=True, slots=True)
    class Config(model_config):  # type: ignore[misc]
        float8: list[Float8Converter.Config]

        def build(self, **arguments: Any) -> Any:
            model = model_config.build(self, **arguments)
            for each in self.float8:
                _convert(model, each)
            return model

    Config.__qualname__ = f"Float8{model_config.__qualname__}"
    return Config


class Float8Converter(QuantizationConverter):  # type: ignore[misc]
    """Rewrites a model's config, so that building the model also calls `f8c.convert`.

    To mix recipes, list one converter per recipe, each with its own filter.
    """

    @dataclass(kw_only=True, slots=True)
    class Config(QuantizationConverter.Config):  # type: ignore[misc]
        """The arguments of `f8c.convert`, except `fuse_loss`."""

        recipe: object = "tensorwise"
        filter: _Filter | None = None
        insist: _Filter | bool = False
        checkpoint: str = "none"
        float8_all_gather: bool = False
        keep_casts: bool = False
        fuse_accumulation: bool = False
        memory_budget: int | None = None

    def __init__(self, config: Config) -> None:
        self.config = config

    def convert(self, model_config: Any) -> Any:
        if hasattr(model_config, "float8"):
            return replace(model_config, float8=[*model_config.float8, self.config])
        for kind in (Linear, GroupedLinear, RoPE, TransformerBlock):
            for _, part, parent, place in list(model_config.traverse(kind.Config)):
                if mixin := _mixin_for(part._owner, parent):
                    put = parent.__setitem__ if isinstance(parent, list) else parent.__setattr__
                    put(place, _mixed_config(part._owner, mixin)(**_values(part)))
        return _converting(model_config.__class__)(**_values(model_config), float8=[self.config])


class _ScalingState:
    """Uses one key per rank, so pipeline stages and asynchronous saves need no communication."""

    def __init__(self, model_parts: list[nn.Module]) -> None:
        self._model_parts = model_parts

    def state_dict(self) -> dict[str, bytes]:
        return {str(own_rank()): pack(self._model_parts)}

    def load_state_dict(self, state_dict: dict[str, bytes]) -> None:
        restore(self._model_parts, lambda rank: state_dict[str(rank)])


class Float8CheckpointManager(CheckpointManager):  # type: ignore[misc]
    """Torchtitan's checkpointer, extended to save and load every rank's amax histories."""

    @dataclass(kw_only=True, slots=True)
    class Config(CheckpointManager.Config):  # type: ignore[misc]
        pass

    def __init__(self, config: Config, *, model_parts: list[nn.Module], **others: Any) -> None:
        super().__init__(config, model_parts=model_parts, **others)
        self.states[KEY] = _ScalingState(model_parts)

    def _load_checkpoint(self, states: dict[str, Any], checkpoint_id: str, **options: Any) -> None:
        # The scaling state is read last, since loading weights empties the histories, and by
        # itself, since only its keys may be missing.
        others = {key: state for key, state in states.items() if key != KEY}
        super()._load_checkpoint(others, checkpoint_id, **options)
        if KEY in states:
            saved = {KEY: {"0": b"", str(own_rank()): b""}}
            planner = DefaultLoadPlanner(allow_partial_load=True)
            load(saved, checkpoint_id=checkpoint_id, planner=planner, no_dist=True)
            states[KEY].load_state_dict(saved[KEY])
