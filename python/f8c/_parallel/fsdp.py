"""Steps in before each of FSDP2's all-gathers.

The all-gather extension has a public protocol, but no public call says which pass a gather is for,
or lets its size change. So this wraps two private methods, which do nothing more for a model
without float8 layers. A *unit* is an `FSDPParamGroup`: the parameters that one all-gather brings.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from f8c import _heads, _rules
from f8c._native import Error
from f8c._options import decode_options
from f8c._parallel.agreement import agree_to_start, describe, naming_failures
from f8c._parallel.amaxes import Amaxes
from f8c._parallel.gather import GatheredWeight, input_wrapper, shard_version
from f8c._runtime.casts import BOTH, FORWARD, Choice
from f8c._runtime.state import is_taken, state_in
from f8c._torch_state import is_in_backward

_UNIT = "_f8c_unit"
_EXTENSION = "_f8c_extension"
"""The attribute of an `FSDPParam` that has the `GatheredWeight` behind its gathered parameter."""
_FORWARD_PASSES = "_f8c_forward_passes"
"""The attribute of the context that a root's states share, which counts the root's calls."""


def _layer_weights(group: Any) -> Iterator[tuple[Any, Any]]:
    """Each `FSDPParam` that is the weight of a linear layer, and that layer."""
    for parameter in group.fsdp_params:
        info = parameter._module_info
        if info.param_name == "weight" and _rules.is_linear(info.module):
            yield parameter, info.module


def _context_of(group: Any) -> Any:
    from torch.distributed.fsdp._fully_shard._fsdp_state import _get_module_fsdp_state

    state: Any = _get_module_fsdp_state(group.modules[0])
    return state._state_ctx


def _groups_in(context: Any) -> list[Any]:
    """There are none before the root's first call, which tells FSDP2 what the root is."""
    groups: list[Any] = []
    for each in context.all_states:
        many = getattr(each, "_fsdp_param_groups", None)
        groups += filter(None, [each._fsdp_param_group] if many is None else many)
    return groups


def _why_wide(group: Any, parameter: Any, layer: Any) -> str:
    shape, dim = parameter._orig_size, parameter.fsdp_placement.dim
    if not layer._f8c_is_stock:
        return "it has a forward of its own"
    if _heads.is_head(layer):
        return "the fused loss makes its casts"
    if parameter.mesh_info.shard_mesh_dim is None:
        return "it is replicated"
    if parameter._module_info.shared_modules:
        return "another module shares it"
    if group._use_post_forward_mesh:
        return "FSDP2 has no all-gather extensions where reshard_after_forward is a number"
    if parameter.offload_to_cpu and group.device.type != "cpu":
        return "its shard is offloaded to the CPU"
    if dim != len(shape) - 2 or (dim > 0 and shape[dim] % parameter.mesh_info.shard_mesh_size):
        return "it is not sharded by its rows, or is a stack whose shards are uneven"
    if dim > 0 and not input_wrapper():
        return "this release of FSDP2 gathers an extension's bytes only along the first dimension"
    dtypes = parameter.orig_dtype, parameter.param_dtype or parameter.orig_dtype
    return "" if set(dtypes) <= set(_rules.WIDE_TYPES) else "its type is not one that f8c casts"


def _set_extension(parameter: Any, extension: GatheredWeight | None) -> None:
    """Has FSDP2 make its gathered parameter anew. The parameter must be sharded."""
    if vars(parameter).get(_EXTENSION) is extension:
        return
    unsharded = vars(parameter).get("_unsharded_param")
    if is_in_backward() or (unsharded is not None and unsharded.grad is not None):
        raise Error(f"cannot change how '{parameter._param_fqn}' is gathered within a step")
    vars(parameter).pop("_unsharded_param", None)
    if earlier := vars(parameter).get(_EXTENSION):
        earlier.remove_hooks()
    parameter.all_gather_outputs = []
    parameter._init_extensions()
    # PyTorch 2.8 has this only if the shard had the hooks when FSDP2 first saw it.
    if data := getattr(torch.distributed.fsdp._fully_shard._fsdp_param, "ExtensionsData", None):
        parameter._extensions_data = data()
    vars(parameter)[_EXTENSION] = extension


class _Unit:
    def __init__(self, group: Any) -> None:
        self.layers = list(_layer_weights(group))
        self.states = self.latest_states()
        self.context: Any = None
        """That of the root whose units this one shares its amaxes with."""
        self.is_in_root = False
        self.weights: dict[Any, GatheredWeight] = {}
        self._versions: dict[Any, object] = {}
        for parameter, layer in self.layers:
            encoded = vars(layer).get("_f8c_options")
            if encoded and (options := decode_options(encoded)).gathers_float8:
                state = state_in(layer)
                if not (reason := _why_wide(group, parameter, layer)):
                    weight = GatheredWeight(parameter, state, options, group.device)
                    if not (reason := weight.why_unfit()):
                        self.weights[parameter] = state.source = weight
                state.usage.why_gathered_wide = reason

    def latest_states(self) -> list[object]:
        """A layer that is converted again, or reverted, has another."""
        return [is_taken(layer) and state_in(layer) for _, layer in self.layers]

    def _choice(self, group: Any, is_async: bool) -> Choice | None:
        """Which casts the gather is for, or None for the wide weights."""
        phase = group._training_state.name
        if phase == "IDLE":
            # This is a call of `unshard`: a prefetch, or else a wish to read the weights.
            return BOTH if is_async else None
        is_resharded = group._reshard_after_forward and group.reshard_after_backward
        if not is_resharded or (phase == "FORWARD" and is_in_backward()):
            return BOTH
        if phase == "FORWARD":
            return FORWARD
        # A rank may have skipped a layer, so each weight gets what backward needs of any.
        return functools.reduce(Choice.__or__, (e.in_backward() for e in self.weights.values()))

    def prepare(self, group: Any, is_async: bool) -> None:
        is_forward = group._training_state.name != "PRE_BACKWARD" and not is_in_backward()
        for parameter, layer in self.layers:
            weight = self.weights.get(parameter)
            # Within a step, autograd may still refer to the gathered parameter.
            if weight and weight.why_wide and weight.is_between_steps and is_forward:
                weight.amaxes.weights.remove(self.weights.pop(parameter))
            _set_extension(parameter, self.weights.get(parameter))
            if is_taken(layer) and self._versions.get(parameter) != shard_version(parameter):
                self._versions[parameter] = shard_version(parameter)
                state_in(layer).kept.drop()
        if not self.weights:
            return
        for amaxes in dict.fromkeys(each.amaxes for each in self.weights.values()):
            if is_forward and self.context.iter_forward_root is None:
                amaxes.note_prefetch(self)
            elif is_forward:
                amaxes.note_forward_gather(vars(self.context).get(_FORWARD_PASSES, 0))
        choice = self._choice(group, is_async)
        for each in self.weights.values():
            each.prepare(choice)


def _adopt(context: Any, groups: list[Any]) -> None:
    """Has the units of one root share their amaxes, once its ranks agree on their layers.

    A unit whose layers are unchanged stays, since autograd may refer to its gathered parameters.
    """
    layers = [pair for group in groups for pair in _layer_weights(group)]
    if any(is_taken(layer) for _, layer in layers):
        claim = [describe(layer, each._param_fqn or "weight") for each, layer in layers]
        meshes = dict.fromkeys(each.mesh_info.mesh for each in groups)
        for ranks in dict.fromkeys(each for mesh in meshes for each in mesh.get_all_groups()):
            agree_to_start(claim, ranks, groups[0].device)
    by_ranks: dict[Any, Amaxes] = {}
    for group in groups:
        unit = vars(group).get(_UNIT)
        if unit is None or unit.states != unit.latest_states():
            unit = vars(group)[_UNIT] = _Unit(group)
        unit.context, unit.is_in_root = context, bool(context.all_states)
        for weight in unit.weights.values():
            weight.amaxes = by_ranks.setdefault(weight.ranks, Amaxes(weight.ranks, group.device))
            weight.amaxes.weights.append(weight)


def _unit_of(group: Any) -> _Unit:
    unit, context = vars(group).get(_UNIT), _context_of(group)
    is_current = unit and unit.context is context and unit.is_in_root == bool(context.all_states)
    if not (unit and is_current and unit.states == unit.latest_states()):
        _adopt(context, _groups_in(context) or [group])
    found: _Unit = vars(group)[_UNIT]
    return found


@functools.cache
def watch_gathers() -> None:
    from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup
    from torch.distributed.fsdp._fully_shard._fsdp_state import FSDPState

    unshard, root_pre_forward = FSDPParamGroup.unshard, FSDPState._root_pre_forward

    @functools.wraps(unshard)
    def prepare_and_unshard(group: Any, async_op: bool = False) -> Any:
        if group._all_gather_result is not None or group.is_unsharded:
            return unshard(group, async_op)
        (unit := _unit_of(group)).prepare(group, async_op)
        if not any(unit.states):
            return unshard(group, async_op)
        with naming_failures(f"gather the weights of '{group._module_fqn}'"):
            return unshard(group, async_op)

    @functools.wraps(root_pre_forward)
    def count_and_start(state: Any, *args: Any, **kwargs: Any) -> Any:
        if (context := vars(state._state_ctx)).get("iter_forward_root") is None:
            context[_FORWARD_PASSES] = context.get(_FORWARD_PASSES, 0) + 1
        return root_pre_forward(state, *args, **kwargs)

    FSDPParamGroup.unshard = prepare_and_unshard  # type: ignore[method-assign,assignment]
    FSDPState._root_pre_forward = count_and_start  # type: ignore[method-assign,assignment]
