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
    """The mixin of both plugins. It must precede `MixedPrecision` in their base classes."""

    def __init__(
        self, recipe: object = "tensorwise", *, device: str | None = None, **options: Any
    ) -> None:
        """Creates the plugin. `recipe` and `options` are passed to `f8c.convert`.

        `device` is the autocast device: by default "cuda" if there is a GPU, otherwise "cpu".
        """
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        super().__init__("bf16-mixed", device)  # type: ignore[call-arg]
        self.report: f8c.Report | None = None
        """The result of the latest `f8c.convert`."""
        self._arguments = {"recipe": recipe, **options}
        self._models: list[nn.Module] = []

    def convert_module(self, module: nn.Module) -> nn.Module:
        """Converts `module` to float8, unless this plugin has already converted it.

        The amax histories therefore survive a `validate` or a second `fit`.
        """
        if module not in self._models:
            self.report = f8c.convert(module, **self._arguments)
            self._models.append(module)
        return module

    def state_dict(self) -> dict[str, Any]:
        """Returns every rank's amax histories. Like saving a checkpoint, this is collective."""
        return {KEY: gather(self._models)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores this rank's amax histories. Load the model's weights first."""
        scatter(self._models, state_dict[KEY])


class Float8Precision(_Float8, MixedPrecision):  # type: ignore[misc]
    """A `Trainer` plugin that replaces `precision="bf16-mixed"`, and adds float8 linear layers.

    Checkpoints include every rank's amax histories. The attribute `report` holds the `f8c.Report`
    of the latest conversion.
    """

    def convert_module(self, module: nn.Module) -> nn.Module:
        # A Trainer has one model at a time.
        self._models = [each for each in self._models if each is module]
        return super().convert_module(module)


class FabricFloat8Precision(_Float8, FabricMixedPrecision):  # type: ignore[misc]
    """A `Fabric` plugin that replaces `precision="bf16-mixed"`, and adds float8 linear layers.

    The plugin converts each module that `Fabric` sets up, and its attribute `report` holds the
    `f8c.Report` of the latest conversion.

    To checkpoint the amax histories, list the plugin in the state for `Fabric.save` and
    `Fabric.load`. List it after the models, because loading weights replaces the histories.
    """
