"""What a module becomes when f8c takes it."""

import functools
import itertools
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch.autograd import forward_ad

from f8c import _ops
from f8c._errors import UnsupportedError
from f8c._memory import align_parameters
from f8c._model import Model
from f8c._native import Error
from f8c._piece import Piece
from f8c._settings import Settings
from f8c._signature import Description, attribute_names, describe_call, objects_in
from f8c._state import State, state_of

_METADATA_KEY = "f8c_scaling_state"
_PICKLE_VERSION = 1
_call_numbers = itertools.count(1)


def _home_of(module: nn.Module) -> torch.device:
    """The GPU that holds its weights, or else the CPU."""
    weights = itertools.chain(module.parameters(), module.buffers())
    return next((each.device for each in weights if each.is_cuda), torch.device("cpu"))


# These two run while Dynamo traces. Its graph then serves every module with the same description.
@torch.compiler.assume_constant_result
def _names_in_dynamo(handle: Tensor, path: str) -> tuple[str, ...]:
    """Only recent versions of Dynamo can list attributes, and none can tell all objects apart."""
    owner: Any = state_of(handle).owner()
    part = owner.get_submodule(path[:-1])
    return tuple(name for name in attribute_names(part) if not objects_in(getattr(part, name)))


@torch.compiler.assume_constant_result
def _program_in_dynamo(handle: Tensor, call: Description) -> tuple[_ops.Program | None, str, int]:
    """Also returns the name of its variant, and a number for the call."""
    owner: Any = state_of(handle).owner()
    piece = owner._f8c_piece
    if (found := piece.find(owner, call, remember=False)) is None:
        return None, "", 0
    program, variant = found
    # Dynamo gives an unused result a gradient of zeros, so its own parameters would not get None.
    if len(set(filter(any, program.model.reaches))) > 1 and not piece.settings.is_strict:
        return None, "", 0
    return program, variant.name, next(_call_numbers)


def _guard_in_dynamo(module: "Compiled", variant: str) -> None:
    """Has Dynamo check `module._f8c_holds.<variant>` before each run of the graph being traced.

    It does so without tracing that property, which may read objects that Dynamo cannot trace.
    """

    def install(context: Any) -> None:
        if name := context.get_local("variant").as_python_constant():
            owner = context.get_local("module")._i_will_not_complain_if_bc_breaks_VariableTracker()
            source = AttrSource(AttrSource(owner.source, "_f8c_holds"), name)
            install_guard(source.make_guard(GuardBuilder.CONSTANT_MATCH))

    comptime(install)


class _VariantChecks:
    """Has an attribute for each variant, which says whether that holds for the module."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def __getattr__(self, name: str) -> bool:
        variant = self.module._f8c_piece.settings.by_name.get(name)
        if variant is None:
            raise AttributeError(name)
        return bool(variant.holds(self.module))


class Compiled(nn.Module):
    """The added base of each module that f8c runs. The module keeps its own class as the other."""

    __module__ = "f8c"
    _f8c_original: type[nn.Module]
    _f8c_piece: Piece | None = None
    """Without one, it is the module that it was."""

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        # Such as a slice of a Sequential, which f8c has not taken.
        return cls._f8c_original(*args, **kwargs) if args or kwargs else object.__new__(cls)

    def _f8c_start(self, settings: Settings, model: Model | None) -> None:
        self._f8c_piece = Piece(settings, model)
        self._f8c_handle = State(self).new_handle(_home_of(self))
        # A description has it, so torch.compile shares a graph only within a family.
        self._f8c_family = settings.family_of(self)

    @property
    def _f8c_holds(self) -> _VariantChecks:
        return _VariantChecks(self)

    @property
    def mlir(self) -> str:
        """The model in f8c's dialect, as its latest training call ran it.

        Before any call, it is traced for an input with the type of its weights.
        """
        if (piece := self._f8c_piece) is None:
            raise Error(f"f8c no longer runs this {type(self).__name__}")
        try:
            return (piece.model or piece.settings.guess_model(self)).text
        except UnsupportedError as error:
            raise UnsupportedError(f"call {type(self).__name__} first: {error}") from error

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._f8c_piece is not None:
            if forward_ad._current_level >= 0:
                raise UnsupportedError("f8c has no forward-mode gradients")
            handle = self._f8c_handle
            if torch.compiler.is_dynamo_compiling():
                call, tensors = describe_call(
                    self, args, kwargs, lambda _, path: _names_in_dynamo(handle, path)
                )
                program, name, number = _program_in_dynamo(handle, call)
                _guard_in_dynamo(self, name)
            else:
                call, tensors = describe_call(self, args, kwargs)
                program, number = self._f8c_piece.program_for(self, call), 0
            if program is not None:
                return _ops.run(program, handle, number, tensors)
        return self._f8c_plain_forward(*args, **kwargs)

    def _f8c_plain_forward(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*args, **kwargs)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        """Every move to another device comes through here."""
        super()._apply(*args, **kwargs)
        if self._f8c_piece:
            self._f8c_handle = state_of(self._f8c_handle).new_handle(_home_of(self))
        return self

    def _get_name(self) -> str:
        return ("f8c." if self._f8c_piece else "") + type(self).__name__

    def _replicate_for_data_parallel(self) -> Any:
        raise UnsupportedError("f8c cannot run under nn.DataParallel; use DistributedDataParallel")

    # The state travels in a state_dict's metadata, so that its keys stay those of the plain model.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._f8c_piece and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]][_METADATA_KEY] = state_of(self._f8c_handle).save()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self._f8c_piece and any(key.startswith(prefix) for key in state_dict):
            state_of(self._f8c_handle).load(local_metadata.get(_METADATA_KEY))
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        attributes = {k: v for k, v in self.__getstate__().items() if not k.startswith("_f8c")}
        state = {"version": _PICKLE_VERSION, "attributes": attributes}
        if self._f8c_piece:
            state["settings"] = self._f8c_piece.settings.stored
            state["scaling_state"] = state_of(self._f8c_handle).save()
        return new_compiled, (_class_without_f8c(self),), state

    def __setstate__(self, state: Any) -> None:
        if state["version"] != _PICKLE_VERSION:
            raise Error(
                f"the pickled module has version {state['version']}, but this f8c reads up to "
                f"version {_PICKLE_VERSION}"
            )
        super().__setstate__(state["attributes"])
        if "settings" in state:
            self._f8c_start(Settings.restore(state["settings"]), None)
            state_of(self._f8c_handle).load(state["scaling_state"])


def _class_without_f8c(module: nn.Module) -> Any:
    """Unless another library, such as FSDP2, has since put a class of its own on top."""
    return vars(type(module)).get("_f8c_original", type(module))


@functools.cache
def _compiled_class(original: Any) -> type[Compiled]:
    """It keeps the name, by which wrapping policies find blocks, and the signature of forward."""

    @functools.wraps(original.forward)
    def forward(self: Compiled, *args: Any, **kwargs: Any) -> Any:
        return Compiled.forward(self, *args, **kwargs)

    members = {"_f8c_original": original, "forward": forward, "__module__": original.__module__}
    return type(original.__name__, (Compiled, original), members)


def new_compiled(cls: Any) -> Any:
    """With no attributes. Pickles name this function, so it stays where it is."""
    return object.__new__(cls if issubclass(cls, Compiled) else _compiled_class(cls))


def is_taken(module: nn.Module) -> bool:
    return isinstance(module, Compiled) and module._f8c_piece is not None


def take(module: nn.Module, settings: Settings, model: Model | None) -> Compiled:
    """In place. A module that f8c has already gets the new settings, and an empty state."""
    module.__class__ = type(new_compiled(type(module)))
    assert isinstance(module, Compiled)
    module._f8c_start(settings, model)
    align_parameters(module)
    return module


def release(module: nn.Module) -> None:
    """Undoes `take`, if it was done."""
    if is_taken(module):
        del module._f8c_piece, module._f8c_handle, module._f8c_family
        module.__class__ = _class_without_f8c(module)
