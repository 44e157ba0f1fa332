"""What a module becomes when f8c takes it."""

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.overrides import _get_current_function_mode, _pop_mode_temporarily

from f8c import _checkpoints, _heads, _rules, _stored, _transformers
from f8c._bare import NO_PRODUCT, EagerProducts, is_sharded
from f8c._capture import review
from f8c._capture.block import Capture
from f8c._errors import UnsupportedError
from f8c._experts import run_experts
from f8c._explain import mlir_of
from f8c._native import Error
from f8c._options import LayerOptions, decode_options
from f8c._product import multiply
from f8c._runtime.state import HANDLE, State, is_taken, state_in, state_of
from f8c._steps import has_state, restore_state
from f8c._torch_state import is_exporting

_METADATA_KEY = "f8c_scaling_state"


def _home_of(module: nn.Module) -> torch.device:
    """The GPU that holds its weights, or else the CPU."""
    weights = itertools.chain(module.parameters(), module.buffers())
    return next((each.device for each in weights if each.is_cuda), torch.device("cpu"))


class Compiled(nn.Module):
    """The base class that f8c adds to each float8 layer, and to each module that contains one.

    The module keeps its original class as a second base, and gains the `mlir` attribute.
    """

    __module__ = "f8c"
    _f8c_original: Any
    _f8c_is_stock: bool
    """Whether it is a linear layer with the usual forward, or with one that calls `multiply`."""
    _f8c_multiplies_itself: bool
    _f8c_is_stored: bool = False
    _f8c_experts_forward: Any
    """The forward of Hugging Face's experts, if the class has it."""
    _f8c_argument_names: tuple[str, ...]
    _f8c_has_experts: bool = False
    _f8c_labels_position: int | None = None
    """Among the arguments of a model whose loss is fused."""
    _f8c_usual_forward: Any
    _f8c_options: str = ""
    """Encoded LayerOptions. They are empty in a module that f8c has given back."""
    _f8c_handle: Tensor
    _f8c_conversion: Any
    _f8c_capture: Capture | None
    _f8c_has_bare_matrices: bool
    _f8c_before_call: Callable[[nn.Module], None] | None = None
    """Of a converted model: converts any layer that has been added unseen."""
    weight: Any
    bias: Any

    def _f8c_start(self, conversion: Any, options: LayerOptions, name: str) -> None:
        """Gives it an empty state."""
        vars(self)[HANDLE] = State(self, name).new_handle(_home_of(self))
        self._f8c_configure(conversion, options)

    def _f8c_configure(self, conversion: Any, options: LayerOptions) -> None:
        capture = Capture(conversion.families, conversion.is_whole) if options.is_block else None
        stored = _stored.format_of(self)
        state_in(self).budget = conversion.budget
        _stored.attach(self)
        if stored:
            _transformers.watch_saves()
        vars(self).update(
            _f8c_conversion=conversion,
            _f8c_options=options._replace(
                is_stacked=self._f8c_multiplies_itself, stored=stored
            ).encode(),
            _f8c_is_stored=stored is not None,
            _f8c_has_experts=options.has_experts,
            _f8c_capture=capture,
            _f8c_has_bare_matrices=_has_bare_matrices(self, options),
        )

    @property
    def mlir(self) -> str:
        """The module in the f8 dialect: one function per fused call of the latest training call.

        Before the first call, the text has one function per layer, except that a module from
        `f8c.compile` is traced on a guessed input. A module that ran as only part of a larger
        region is also traced on a guessed input.
        """
        return mlir_of(self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if not self._f8c_options:
            return self._f8c_plain_forward(*args, **kwargs)
        if is_exporting():
            raise UnsupportedError("f8c's code cannot be exported; call f8c.revert(model) first")
        if forward_ad._current_level >= 0:
            raise UnsupportedError("f8c has no forward-mode gradients")
        if torch.compiler.is_dynamo_compiling():
            return self._f8c_forward_in_graph(args, kwargs)
        if self._f8c_before_call:
            self._f8c_before_call(self)
        if self._f8c_capture or self._f8c_is_stock:
            return self._f8c_run(args, kwargs)
        with _rules.inside(self):
            return self._f8c_own_forward(args, kwargs)

    def _f8c_plain_forward(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*args, **kwargs)

    def _f8c_own_forward(self, args: Any, kwargs: Any) -> Any:
        """Its plain forward, or f8c's for Hugging Face's experts unless that has been patched."""
        if self._f8c_labels_position is not None:
            return _heads.run(self, args, kwargs)
        cls = type(self)
        if self._f8c_has_experts and cls._f8c_original.forward is cls._f8c_experts_forward:
            return run_experts(self, args, kwargs)
        return self._f8c_plain_forward(*args, **kwargs)

    def _f8c_is_usual_call(self, args: Any, kwargs: Any) -> bool:
        """Whether it is a layer's one product. The class's forward may have been patched since."""
        cls, is_one = type(self), len(args) + len(kwargs) == 1
        return self._f8c_is_stock and is_one and cls._f8c_original.forward is cls._f8c_usual_forward

    def _f8c_forward_in_graph(self, args: Any, kwargs: Any) -> Any:
        """What Dynamo traces, for f8c or for the user."""
        if self._f8c_is_usual_call(args, kwargs):
            return multiply(self, (*args, *kwargs.values())[0], self.weight, self.bias)
        if self._f8c_multiplies_itself:
            return self._f8c_plain_forward(*args, **kwargs)
        # Around a graph break, Dynamo may run either half of this frame as plain Python.
        if torch.compiler.is_dynamo_compiling():
            review.begin()
        result = self._f8c_own_forward(args, kwargs)
        if not torch.compiler.is_dynamo_compiling():
            return result
        for path in review.review(self._f8c_handle, self._f8c_options):
            owner: Any = self.get_submodule(path) if path else self
            review.claim(path, owner._f8c_handle, owner._f8c_options, is_sharded(owner))
        return result

    # The user's torch.compile must not trace f8c's own Python, if it has given up on this frame.
    @torch.compiler.disable
    def _f8c_run(self, args: Any, kwargs: Any) -> Any:
        if isinstance(_get_current_function_mode(), EagerProducts):
            with _pop_mode_temporarily():
                return self._f8c_run(args, kwargs)
        if torch._C._are_functorch_transforms_active():
            raise UnsupportedError("f8c cannot run under torch.func")
        if self._f8c_capture:
            return self._f8c_capture(self, args, kwargs)
        return self._f8c_run_parts(args, kwargs, finds_products=True)

    def _f8c_run_parts(self, args: Any, kwargs: Any, finds_products: bool) -> Any:
        """Runs it with no capture. Its layers are still float8."""
        if self._f8c_is_usual_call(args, kwargs):
            return multiply(self, (*args, *kwargs.values())[0], self.weight, self.bias)
        if self._f8c_multiplies_itself:
            return self._f8c_plain_forward(*args, **kwargs)
        is_layer = _rules.is_linear(self)
        products = EagerProducts(self) if finds_products or is_layer else None
        with _rules.inside(self), products or contextlib.nullcontext():
            result = self._f8c_own_forward(args, kwargs)
        if is_layer and products and not products.has_found:
            state_in(self).usage.fall_back("weight", NO_PRODUCT)
        return result

    def _f8c_move_handle(self) -> None:
        if self._f8c_options and (home := _home_of(self)) != self._f8c_handle.device:
            vars(self)[HANDLE] = state_of(self._f8c_handle).new_handle(home)

    def _apply(self, fn: Any, *args: Any, **kwargs: Any) -> Any:
        """Every move to another device, and every change of type, comes through here."""
        is_stored = self._f8c_is_stored
        super()._apply(_stored.keeping_types(self, fn) if is_stored else fn, *args, **kwargs)
        self._f8c_move_handle()
        if self._f8c_options:
            state_in(self).drop_casts()
        if is_stored:
            self._f8c_configure(self._f8c_conversion, decode_options(self._f8c_options))
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        if requires_grad and any(map(_stored.is_stored, self.modules())):
            raise Error("cannot train a weight that is stored in float8; call f8c.revert first")
        return super().requires_grad_(requires_grad)

    def register_parameter(self, name: str, param: nn.Parameter | None) -> None:
        if name == "weight" and name in vars(self):
            raise UnsupportedError(_stored.PARALLEL)
        super().register_parameter(name, param)

    def _get_name(self) -> str:
        # Trainers look up a model by this name, so only layers are marked.
        return f"{'f8c.' if self._f8c_is_marked() else ''}{super()._get_name()}"

    def _f8c_is_marked(self) -> bool:
        is_experts = self._f8c_has_experts and _rules.is_known_experts(self)
        return bool(self._f8c_options) and (_rules.is_linear(self) or is_experts)

    def extra_repr(self) -> str:
        is_layer = self._f8c_is_marked()
        recipe = f"recipe={decode_options(self._f8c_options).recipe!r}" if is_layer else ""
        why_wide = state_in(self).usage.why_wide if is_layer else {}
        if any(why_wide.values()) if self._f8c_has_experts else why_wide.get("weight"):
            recipe = "not float8"
        own = super().extra_repr()
        if _rules.stock_class(type(self)) not in (None, nn.Linear):
            own = f"nf={self.nf}, nx={self.nx}"
        return ", ".join(filter(None, (own, recipe)))

    def __repr__(self) -> str:
        # Conv1D has a __repr__ of its own, which would hide the recipe.
        return nn.Module.__repr__(self) if self._f8c_is_stock else super().__repr__()

    def _replicate_for_data_parallel(self) -> Any:
        raise UnsupportedError("f8c cannot run under nn.DataParallel; use DistributedDataParallel")

    # The state travels in a state_dict's metadata, so that its keys stay those of the plain model.
    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        _checkpoints.rename_saved(self, destination, prefix)
        if has_state(self) and hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]][_METADATA_KEY] = state_of(self._f8c_handle).save()

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, local_metadata: Any, *args: Any, **kwargs: Any
    ) -> None:
        if self._f8c_options and any(key.startswith(prefix) for key in state_dict):
            restore_state(self, local_metadata.get(_METADATA_KEY))
        if self._f8c_options:
            assigns = local_metadata.get("assign_to_params_buffers", False)
            _checkpoints.load(self, state_dict, prefix, assigns)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)
        self._f8c_move_handle()

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        from f8c._pickling import pickled_state

        return new_compiled, (_class_without_f8c(self),), pickled_state(self, self.__getstate__())

    def __setstate__(self, state: Any) -> None:
        from f8c._pickling import unpickle

        unpickle(self, state, super().__setstate__)


def original_class(module: nn.Module) -> Any:
    """The class that it had before f8c took it."""
    return getattr(type(module), "_f8c_original", type(module))


def is_float8_layer(module: Any) -> bool:
    """Whether it is a linear layer or experts that a conversion has chosen."""
    return is_taken(module) and (module._f8c_has_experts or _rules.is_linear(module))


def _class_without_f8c(module: nn.Module) -> Any:
    """Its original class, unless another library, such as FSDP2, has put its own on top since."""
    cls = vars(type(module)).get(_heads.PLAIN_CLASS, type(module))
    return vars(cls).get("_f8c_original", cls)


def _own_code(function: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo limits the graphs of each code object, which unlike classes should not share."""
    return types.FunctionType(function.__code__.replace(), function.__globals__)


def _forward(self: Compiled, *args: Any, **kwargs: Any) -> Any:
    return Compiled.forward(self, *args, **kwargs)


@functools.cache
def _compiled_class(original: Any) -> type[Compiled]:
    """It keeps the name, by which wrapping policies find blocks, and the signature of forward."""
    usual_forward = _rules.usual_forward(original)
    multiplies_itself = getattr(original, "_f8c_multiplies_itself", False)
    is_experts = _rules.has_experts_forward(original)
    names = [*inspect.signature(original.forward).parameters][1:] if is_experts else []
    members = {
        "__module__": original.__module__,
        "_f8c_original": original,
        "_f8c_is_stock": usual_forward is not None or multiplies_itself,
        "_f8c_multiplies_itself": multiplies_itself,
        "_f8c_usual_forward": usual_forward,
        "_f8c_experts_forward": original.forward if is_experts else None,
        "_f8c_argument_names": tuple(names),
        "forward": functools.wraps(original.forward)(_own_code(_forward)),
    }
    if issubclass(original, nn.TransformerEncoderLayer):
        # This turns off the fast path of evaluation, which would call none of its layers.
        members["activation_relu_or_gelu"] = property(lambda _: 0, lambda _, value: None)
    return type(original.__name__, (Compiled, original), members)


def new_compiled(cls: Any) -> Any:
    """With no attributes. Pickles name this function, so it stays where it is."""
    return object.__new__(cls if issubclass(cls, Compiled) else _compiled_class(cls))


def _has_bare_matrices(module: nn.Module, options: LayerOptions) -> bool:
    """Whether it may own float8 products other than the usual one of a linear layer."""
    if _rules.is_linear(module):
        return not getattr(module, "_f8c_is_stock", False)
    parts = [part for child in module.children() if not is_taken(child) for part in child.modules()]
    is_allowed = options.is_block and options.takes_bare_products
    has_matrices = any(map(_rules.has_other_matrices, (module, *parts)))
    return options.has_experts or (is_allowed and has_matrices)


def take(module: Any, conversion: Any, options: LayerOptions, name: str) -> None:
    """In place. A module that f8c has already gets the new options, and an empty state."""
    _transformers.follow_class(module)
    module.__class__ = type(new_compiled(type(module)))
    vars(module).pop(_rules.LEFT, None)
    module._f8c_start(conversion, options, name)


def release(module: nn.Module) -> None:
    """Undoes `take`, if it was done. A stored weight needs `unstore` first."""
    _transformers.follow_class(module)
    for name in [each for each in vars(module) if each.startswith("_f8c")]:
        del vars(module)[name]
    module.__class__ = _class_without_f8c(module)
