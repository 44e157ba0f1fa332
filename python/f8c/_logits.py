"""Logits that have not been computed, which a model's own code takes to its cross entropy.

So the model itself shifts the labels, caps the logits and divides the loss. An op that one call of
f8c cannot reproduce raises an error.
"""

import math
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from f8c._errors import UnsupportedError
from f8c._lowering.loss import LossSettings

_CROSS_ENTROPY_DEFAULTS = {
    "weight": None,
    "size_average": None,
    "ignore_index": -100,
    "reduce": None,
    "reduction": "mean",
    "label_smoothing": 0.0,
}
"""The arguments of `F.cross_entropy` after the labels, in order."""


def refuse_loss(reason: str) -> NoReturn:
    raise UnsupportedError(f"f8c cannot fuse the model's loss, since {reason}")


def _refuse_use(name: str) -> NoReturn:
    refuse_loss(f"the model needs its logits for '{name}'")


class Logits:
    """Stands for `inner * head(x)`, or after a tanh for `outer * tanh(inner * head(x))`."""

    def __init__(
        self, head: Any, x: Tensor, dtype: torch.dtype, inner: float = 1, outer: float | None = None
    ) -> None:
        self._head, self._x, self._inner, self._outer = head, x, inner, outer
        self.dtype, self.device, self.ndim = dtype, x.device, x.dim()
        self.shape = torch.Size([*x.shape[:-1], head.weight.shape[0]])

    def _of(self, x: Tensor) -> "Logits":
        return Logits(self._head, x, self.dtype, self._inner, self._outer)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def contiguous(self) -> "Logits":
        return self

    def view(self, *sizes: Any) -> "Logits":
        *leading, last = sizes[0] if isinstance(sizes[0], tuple | list) else sizes
        if last != self.shape[-1] and (last != -1 or math.prod(leading) != self.shape[:-1].numel()):
            _refuse_use("a view that changes their last dimension")
        return self._of(self._x.reshape(*leading, self._x.shape[-1]))

    reshape = view

    def __getitem__(self, index: Any) -> "Logits":
        index = index if isinstance(index, tuple) else (index,)
        is_by_slices = all(each is ... or isinstance(each, slice) for each in index)
        has_last = len(index) == self.ndim or any(each is ... for each in index)
        last = index[-1] if has_last and is_by_slices and index[-1] is not ... else slice(None)
        if not is_by_slices or (last.start, last.stop, last.step) != (None, None, None):
            _refuse_use("an index that is no slice of their tokens")
        return self._of(self._x[index])

    def to(self, *args: Any, **kwargs: Any) -> "Logits":
        like = self._x.new_empty((), dtype=self.dtype).to(*args, **kwargs)
        if like.device != self.device or like.dtype not in (self.dtype, torch.float32):
            _refuse_use("another device, or a type other than float32")
        return Logits(self._head, self._x, like.dtype, self._inner, self._outer)

    def __mul__(self, factor: Any) -> "Logits":
        if not isinstance(factor, int | float) or not 0 < factor < math.inf:
            _refuse_use("a factor that is no positive number")
        if self._outer is None:
            return Logits(self._head, self._x, self.dtype, self._inner * factor)
        return Logits(self._head, self._x, self.dtype, self._inner, self._outer * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> "Logits":
        return self * (1 / divisor if isinstance(divisor, int | float) and divisor else None)

    def tanh(self) -> "Logits":
        if self._outer is not None:
            _refuse_use("a second tanh")
        return Logits(self._head, self._x, self.dtype, self._inner, 1)

    def _cross_entropy(self, target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        given = _CROSS_ENTROPY_DEFAULTS | dict(zip(_CROSS_ENTROPY_DEFAULTS, args, strict=False))
        given |= kwargs
        ignore_index, reduction = given.pop("ignore_index"), given.pop("reduction")
        for name, value in given.items():
            if isinstance(value, Tensor) or value != _CROSS_ENTROPY_DEFAULTS[name]:
                refuse_loss(f"its cross entropy has the argument '{name}'")
        if reduction not in ("mean", "sum") or self.ndim != 2 or target.is_floating_point():
            refuse_loss("its cross entropy is no mean or sum over tokens with one label each")
        # The op caps `cap * tanh(z / cap)`. Any other factor of the logits goes on their input.
        factor = self._inner * (self._outer or 1)
        x = self._x if abs(factor - 1) < 1e-12 else self._x * factor
        settings = LossSettings(ignore_index, reduction == "mean", float(self._outer or 0))
        loss: Tensor = self._head(x, f8c_loss=(target, *settings))
        is_widened = torch.is_autocast_enabled(self.device.type)
        return loss if is_widened else loss.to(self.dtype)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if args and isinstance(args[0], Logits):
            if func is nn.functional.cross_entropy:
                return args[0]._cross_entropy(*args[1:], **(kwargs or {}))
            if func is torch.tanh and not kwargs:
                return args[0].tanh()
        _refuse_use(func.__name__)

    def __add__(self, _: object) -> NoReturn:
        _refuse_use("a sum")

    __radd__ = __sub__ = __rsub__ = __add__

    def __gt__(self, _: object) -> NoReturn:
        _refuse_use("a comparison")

    __ge__ = __le__ = __lt__ = __gt__

    def __setitem__(self, *_: object) -> NoReturn:
        _refuse_use("an assignment")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        _refuse_use(name)

    # This comes last, since it hides the type of that name.
    def float(self) -> "Logits":
        return Logits(self._head, self._x, torch.float32, self._inner, self._outer)
