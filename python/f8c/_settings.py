"""The options of a conversion, and the traces that are made under them."""

import copy
import inspect
import itertools
import threading
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from f8c._errors import TraceError, UnsupportedError
from f8c._model import Model, write_model
from f8c._native import Checkpoint
from f8c._reads import Read
from f8c._signature import (
    Signature,
    TensorKind,
    attribute_names,
    describe_call,
    objects_in,
    signature_of,
)

MAX_VARIANTS = 256
"""Of one kind of call."""
_MAX_GUESSED_ARGUMENTS = 2

_serials = itertools.count()
_lock = threading.RLock()
"""PyTorch's tracer is for one thread at a time."""


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or any(
        cls.__name__ == "Conv1D" and cls.__module__.startswith("transformers.")
        for cls in type(module).__mro__
    )


def input_width(linear: Any) -> int:
    return int(linear.in_features if isinstance(linear, nn.Linear) else linear.weight.shape[0])


class Variant(NamedTuple):
    """A model, which is right for its kind of call for as long as `reads` hold."""

    name: str
    model: Model
    reads: tuple[Read, ...]

    def holds(self, module: nn.Module) -> bool:
        return all(each.holds(module) for each in self.reads)


class Settings:
    """What one `compile` or `convert` was given, and the traces that its like modules share."""

    _by_stored: "weakref.WeakValueDictionary[int, Settings]" = weakref.WeakValueDictionary()

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored
        """What pickles hold."""
        self.recipe: str = stored["recipe"]
        self.policy = Checkpoint[stored["checkpoint"]]
        self.is_strict: bool = stored["strict"]
        """Whether a call that f8c cannot take is an error, and does not go to PyTorch."""
        self._families: dict[tuple[object, ...], tuple[str, list[object]]] = {}
        self._variants: dict[tuple[str, Signature], list[Variant] | UnsupportedError] = {}
        self.by_name: dict[str, Variant] = {}

    @classmethod
    def restore(cls, stored: dict[str, Any]) -> "Settings":
        """Pieces that shared their settings do so again in a copy."""
        return cls._by_stored.setdefault(id(stored), cls(stored))

    def family_of(self, module: nn.Module) -> str:
        """Modules of one family do the same whenever their signatures are equal."""
        attributes = [
            (name, getattr(part, name))
            for part in module.modules()
            for name in attribute_names(part)
            if name != "_f8c_family"
        ]
        # Holding the objects keeps their ids their own.
        objects = [each for _, value in attributes for each in objects_in(value)]
        key = *(name for name, _ in attributes), *map(id, objects)
        return self._families.setdefault(key, (f"family {next(_serials)}", objects))[0]

    def variant_for(self, module: nn.Module, signature: Signature) -> Variant:
        with _lock:
            key = self.family_of(module), signature
            if isinstance(variants := self._variants.setdefault(key, []), UnsupportedError):
                raise copy.copy(variants)
            for each in variants:
                if each.holds(module):
                    return each
            if len(variants) == MAX_VARIANTS:
                raise UnsupportedError(
                    f"the globals and objects that it reads have changed {MAX_VARIANTS} times; "
                    "keep a number that changes from step to step in a buffer"
                )
            reads: list[Read] = []
            try:
                model = write_model(module, signature, self.recipe, reads)
                if model.needs_every_result and not self.is_strict:
                    raise UnsupportedError("if one of its results were unused, it could give NaNs")
            except UnsupportedError as error:
                if not variants:
                    self._variants[key] = copy.copy(error)  # Without the frames that it holds.
                raise
            variants.append(variant := Variant(f"variant_{next(_serials)}", model, tuple(reads)))
            self.by_name[variant.name] = variant
            return variant

    def guess_model(self, module: nn.Module) -> Model:
        """For arguments of a batch of sequences, with a type and widths that its weights have."""
        parameters = list(inspect.signature(type(module).forward).parameters.values())[1:]
        positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        count = sum(each.default is each.empty and each.kind in positional for each in parameters)
        if count > _MAX_GUESSED_ARGUMENTS:
            raise UnsupportedError(f"its forward takes {count} arguments")
        if any(nn.parameter.is_lazy(each) for each in module.parameters()):
            raise UnsupportedError("its parameters have no shapes yet")
        weights = [each for each in module.parameters() if each.dim() == 2 and each.numel() > 0]
        if not weights:
            raise UnsupportedError("it has no weight")
        likely = [input_width(each) for each in module.modules() if is_linear(each)]
        widths = list(dict.fromkeys(likely + [n for each in weights for n in each.shape[::-1]]))
        tree = signature_of(describe_call(module, (), {})[0]).modules
        # The real ones may be on the meta device, or in shards.
        cpu = torch.device("cpu")
        modules = tuple(
            each._replace(tensors=tuple((k, v._replace(device=cpu)) for k, v in each.tensors))
            for each in tree
        )
        errors = []
        for sizes in itertools.product(widths[:4], repeat=max(count, 1)):
            kinds = (TensorKind(Tensor, weights[0].dtype, cpu, (-1, -1, n), True) for n in sizes)
            try:
                signature = Signature(tuple(enumerate(kinds)), modules, None, True)
                return self.variant_for(module, signature).model
            except TraceError as error:
                errors.append(error)
        raise UnsupportedError(f"on a guessed input, {errors[0]}")
