"""Float8 training in Lightning's `Trainer` and in `Fabric`."""

from typing import Any

import torch
from lightning.fabric.plugins import MixedPrecision as FabricMixedPrecision
from lightning.pytorch.plugins import MixedPrecision
from torch import nn

import f8c
from f8c.trainers._checkpoints import KEY, gather, scatter

__all__ = ["FabricFloat8Precision", "Float8Precision"]


class _Float8:
    """What both plugins add to the `MixedPrecision` that follows it among their bases."""

    def __init__(
        self, recipe: object = "tensorwise", *, device: str | None = None, **options: Any
    ) -> None:
        """`device` is that of autocast: by default "cuda" if there is a GPU, and else "cpu".

        The other arguments are those of `f8c.convert`.
        """
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        super().__init__("bf16-mixed", device)  # type: ignore[call-arg]
        self.report: f8c.Report | None = None
        """The result of the latest `f8c.convert`."""
        self._arguments = {"recipe": recipe, **options}
        self._models: list[nn.Module] = []

    def convert_module(self, module: nn.Module) -> nn.Module:
        """Converts a module once, so that its histories outlast a `validate` or a second `fit`."""
        if module not in self._models:
            self.report = f8c.convert(module, **self._arguments)
            self._models.append(module)
        return module

    def state_dict(self) -> dict[str, Any]:
        """Returns every rank's scaling state. The call is collective, as saving a checkpoint is."""
        return {KEY: gather(self._models)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        scatter(self._models, state_dict[KEY])


class Float8Precision(_Float8, MixedPrecision):  # type: ignore[misc]
    """The Trainer's `precision="bf16-mixed"` with float8 linear layers."""

    def convert_module(self, module: nn.Module) -> nn.Module:
        # A Trainer has one model at a time.
        self._models = [each for each in self._models if each is module]
        return super().convert_module(module)


class FabricFloat8Precision(_Float8, FabricMixedPrecision):  # type: ignore[misc]
    """Fabric's `precision="bf16-mixed"` with float8 linear layers in each module that it sets up.

    Put the plugin after the models in the state that goes to `Fabric.save` and `Fabric.load`.
    """
