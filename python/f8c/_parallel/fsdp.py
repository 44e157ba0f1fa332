"""Steps in before each of FSDP2's all-gathers.

The all-gather extension has a public protocol, but no public call says which pass a gather is for,
or lets its size change. So this wraps `FSDPParamGroup.unshard`, which does nothing more for a group
without float8 layers. A *unit* is such a group: the parameters that one all-gather brings.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from f8c import _rules
from f8c._native import Error
from f8c._options import decode_options
from f8c._parallel.agreement import agree, describe, naming_failures
from f8c._parallel.gather import HOOKS, Amaxes, GatheredWeight, input_wrapper
from f8c._runtime.casts import BOTH, FORWARD, Choice
from f8c._runtime.state import is_taken, state_in
from f8c._torch_state import is_in_backward

_UNIT = "_f8c_unit"
_EXTENSION = "_f8c_extension"
"""The attribute of an `FSDPParam` that has the `GatheredWeight` behind its gathered parameter."""


def _layer_weights(group: Any) -> Iterator[tuple[Any, Any]]:
    """Each `FSDPParam` that is the weight of a linear layer, and that layer."""
    for parameter in group.fsdp_params:
        info = parameter._module_info
        if info.param_name == "weight" and _rules.is_linear(info.module):
            yield parameter, info.module


def _groups_of_root(group: Any) -> list[Any]:
    """Before the first forward call, FSDP2 does not know the root, and a group stands alone."""
    from torch.distributed.fsdp._fully_shard._fsdp_state import _get_module_fsdp_state

    state: Any = _get_module_fsdp_state(group.modules[0])
    groups: list[Any] = []
    for each in state._state_ctx.all_states:
        many = getattr(each, "_fsdp_param_groups", None)
        groups += filter(None, [each._fsdp_param_group] if many is None else many)
    return groups or [group]


def _why_wide(group: Any, parameter: Any) -> str:
    shape, dim = parameter._orig_size, parameter.fsdp_placement.dim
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
    is_wide = (parameter.param_dtype or parameter.orig_dtype) in _rules.WIDE_TYPES
    return (
        ""
        if is_wide and parameter.orig_dtype in _rules.WIDE_TYPES
        else "its type is not one that f8c casts"
    )


def _set_extension(parameter: Any, extension: GatheredWeight | None) -> None:
    """Has FSDP2 make its gathered parameter anew. The parameter must be sharded."""
    if vars(parameter).get(_EXTENSION) is extension:
        return
    unsharded = vars(parameter).get("_unsharded_param")
    if unsharded is not None and unsharded.grad is not None:
        raise Error(f"cannot change how '{parameter._param_fqn}' is gathered within a step")
    vars(parameter).pop("_unsharded_param", None)
    for name in HOOKS:
        vars(parameter._sharded_local_tensor).pop(name, None)
    parameter.all_gather_outputs = []
    parameter._init_extensions()
    # PyTorch 2.8 has this only if the shard had the hooks when FSDP2 first saw it.
    if data := getattr(torch.distributed.fsdp._fully_shard._fsdp_param, "ExtensionsData", None):
        parameter._extensions_data = data()
    vars(parameter)[_EXTENSION] = extension


class _Unit:
    def __init__(self, group: Any, is_in_root: bool) -> None:
        self.layers = list(_layer_weights(group))
        self.is_in_root, self.conversions = is_in_root, self.latest_conversions()
        self.weights: dict[Any, GatheredWeight] = {}
        self._versions: dict[Any, int] = {}

    def latest_conversions(self) -> list[object]:
        return [is_taken(layer) and state_in(layer) for _, layer in self.layers]

    def add_weights(self, group: Any, by_group: dict[Any, Amaxes]) -> None:
        for parameter, layer in self.layers:
            encoded = vars(layer).get("_f8c_options")
            if not encoded or not (options := decode_options(encoded)).gathers_float8:
                continue
            state = state_in(layer)
            reason = (
                _why_wide(group, parameter) if layer._f8c_is_stock else "it has its own forward"
            )
            if not reason:
                ranks = parameter.mesh_info.shard_process_group
                amaxes = by_group.setdefault(ranks, Amaxes(ranks, group.device))
                weight = GatheredWeight(parameter, state, options, amaxes)
                if not (reason := weight.why_unfit()):
                    amaxes.weights.append(weight)
                    self.weights[parameter] = state.source = weight
            state.usage.why_gathered_wide = reason

    def _choice(self, group: Any) -> Choice | None:
        """A rank may skip a layer, so each gets what the backward pass of any needs."""
        phase = group._training_state.name
        if phase == "IDLE":  # The user has called `unshard`, and may read anything.
            return None
        stays = not (group._reshard_after_forward and group.reshard_after_backward)
        if stays or (phase == "FORWARD" and is_in_backward()):
            return BOTH
        if phase == "FORWARD":
            return FORWARD
        needs = (each.predicted | each.learned for each in self.weights.values())
        return functools.reduce(Choice.__or__, needs)

    def prepare(self, group: Any) -> None:
        starts = group._training_state.name == "FORWARD" and not is_in_backward()
        for parameter, layer in self.layers:
            weight = self.weights.get(parameter)
            # Within a step, autograd may still refer to the gathered parameter.
            if weight and weight.why_wide and weight.is_between_steps and starts:
                weight.amaxes.weights.remove(self.weights.pop(parameter))
            _set_extension(parameter, self.weights.get(parameter))
            version = parameter.sharded_param._version
            if self._versions.get(parameter) != version and is_taken(layer):
                self._versions[parameter] = version
                state_in(layer).kept.drop()
        if not self.weights:
            return
        for amaxes in (
            dict.fromkeys(each.amaxes for each in self.weights.values()) if starts else ()
        ):
            amaxes.note_forward_gather(self)
        choice = self._choice(group)
        for each in self.weights.values():
            each.prepare(choice)


def _adopt(groups: Sequence[Any], is_in_root: bool) -> None:
    """Makes the units of one root, once its ranks agree on their layers."""
    units = [_Unit(each, is_in_root) for each in groups]
    layers = [pair for unit in units for pair in unit.layers]
    if any(is_taken(layer) for _, layer in layers):
        claim = [describe(layer, e._param_fqn or "weight") for e, layer in layers]
        meshes = dict.fromkeys(each.mesh_info.mesh for each in groups)
        for ranks in dict.fromkeys(each for mesh in meshes for each in mesh.get_all_groups()):
            agree(claim, "compare its float8 layers", ranks, groups[0].device)
    by_group: dict[Any, Amaxes] = {}
    for group, unit in zip(groups, units, strict=True):
        unit.add_weights(group, by_group)
        vars(group)[_UNIT] = unit


def _before_gather(group: Any) -> bool:
    """Returns whether the group has float8 layers."""
    unit = vars(group).get(_UNIT)
    if unit is None or not unit.is_in_root or unit.conversions != unit.latest_conversions():
        groups = _groups_of_root(group)
        is_in_root = group._module_fqn is not None
        if unit is None or is_in_root or unit.conversions != unit.latest_conversions():
            _adopt(groups, is_in_root)
    (unit := vars(group)[_UNIT]).prepare(group)
    return any(unit.conversions)


@functools.cache
def watch_gathers() -> None:
    if not torch.distributed.is_available():
        return
    from torch.distributed.fsdp._fully_shard._fsdp_param_group import FSDPParamGroup

    unshard = FSDPParamGroup.unshard

    @functools.wraps(unshard)
    def unshard_with_f8c(group: Any, *args: Any, **kwargs: Any) -> Any:
        is_due = group._all_gather_result is None and not group.is_unsharded
        if not (is_due and _before_gather(group)):
            return unshard(group, *args, **kwargs)
        with naming_failures(f"gather the weights of '{group._module_fqn}'"):
            return unshard(group, *args, **kwargs)

    FSDPParamGroup.unshard = unshard_with_f8c  # type: ignore[method-assign,assignment]
