"""Finds the program for each kind of call that a module gets."""

import warnings

import torch
from torch import Tensor, nn
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from f8c import _ops
from f8c._errors import UnsupportedError
from f8c._model import Model
from f8c._native import WeightCasts
from f8c._settings import Settings, Variant
from f8c._signature import (
    Description,
    Signature,
    named_tensors,
    signature_of,
)

MAX_SIGNATURES = 256
"""Of one module."""


def _device_of(signature: Signature) -> torch.device:
    tensors = named_tensors(signature)
    device = tensors[0][1].device if tensors else torch.device("cpu")
    if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
        raise UnsupportedError(f"f8c runs on CPUs and NVIDIA GPUs, but got a tensor on {device}")
    for key, kind in tensors:
        if kind.device != device:
            raise UnsupportedError(f"its input is on {device}, but '{key}' is on {kind.device}")
        if kind.cls not in (Tensor, nn.Parameter, FakeTensor, FunctionalTensor):
            raise UnsupportedError(f"'{key}' is a {kind.cls.__name__}")
    return device


def _is_sharded(signature: Signature) -> bool:
    """Whether FSDP may free its weights between the passes. It marks the modules for Dynamo."""
    return any(("_is_fsdp_managed_module", True) in each.attributes for each in signature.modules)


class Piece:
    """The programs of one module."""

    def __init__(self, settings: Settings, model: Model | None) -> None:
        self.settings = settings
        self.model = model
        """That of the latest call with gradients, or else of any, or else a guess."""
        self._programs: dict[Description, tuple[_ops.Program, Variant] | None] = {}
        self._has_trained = False
        self._reasons: set[str] = set()

    def program_for(self, module: nn.Module, call: Description) -> _ops.Program | None:
        """None if PyTorch is to run the call."""
        found = self.find(module, call)
        return None if found is None else found[0]

    def find(
        self, module: nn.Module, call: Description, remember: bool = True
    ) -> tuple[_ops.Program, Variant] | None:
        if torch.compiler.is_exporting():
            raise UnsupportedError("f8c's code cannot be exported; call f8c.revert(model) first")
        found = self._programs.get(call)
        if call not in self._programs if found is None else not found[1].holds(module):
            self._programs.pop(call, None)
            found = self._make(module, signature_of(call))
            if remember and len(self._programs) < MAX_SIGNATURES:
                self._programs[call] = found
        self._has_trained |= torch.is_grad_enabled()
        if found and (torch.is_grad_enabled() or not self._has_trained):
            self.model = found[0].model
        return found

    def _make(self, module: nn.Module, signature: Signature) -> tuple[_ops.Program, Variant] | None:
        name = type(module).__name__
        try:
            if len(self._programs) == MAX_SIGNATURES:
                raise UnsupportedError(
                    f"it has had {MAX_SIGNATURES} kinds of call; keep a number that changes from "
                    "step to step in a buffer, and not in an attribute or an argument"
                )
            device = _device_of(signature)
            variant = self.settings.variant_for(module, signature)
        except UnsupportedError as error:
            if self.settings.is_strict:
                raise UnsupportedError(f"f8c cannot compile {name}: {error}") from error
            if str(error) not in self._reasons:
                self._reasons.add(str(error))
                message = f"f8c leaves this call of {name} to PyTorch and to its parts: {error}"
                warnings.warn(message, stacklevel=2)
            return None
        weight_casts = WeightCasts.recompute if _is_sharded(signature) else WeightCasts.keep
        policy = _ops.TapePolicy(self.settings.policy, weight_casts)
        return _ops.load(variant.model, policy, device), variant
