"""Float8 training in Hugging Face's `Trainer`."""

import base64
import warnings
from typing import Any

from torch import nn
from transformers import TrainerCallback

import f8c
from f8c.trainers._checkpoints import KEY, gather, scatter

__all__ = ["Float8Callback"]


class Float8Callback(TrainerCallback):  # type: ignore[misc]
    """Converts the Trainer's model to float8, and checkpoints every rank's amax histories.

    The arguments are passed to `f8c.convert`. Constructing the Trainer converts the model, and the
    attribute `report` then holds the `f8c.Report`.

    The histories are saved in `trainer_state.json`, the only part of a checkpoint that a callback
    can read on a resume. List this callback after any callback that sets `should_save`.
    """

    def __init__(self, recipe: object = "tensorwise", **options: Any) -> None:
        self.report: f8c.Report | None = None
        """The result of `f8c.convert`, once the Trainer has been made."""
        self._arguments = {"recipe": recipe, **options}
        self._models: list[nn.Module] = []

    def _convert(self, model: nn.Module) -> None:
        """Converts `model`, unless it is the converted one or a wrapper around that."""
        if set(self._models).isdisjoint(model.modules()):
            self.report, self._models = f8c.convert(model, **self._arguments), [model]

    def _prepare_for_save(self, state: Any, will_save: bool) -> None:
        if will_save:
            texts = [base64.b64encode(each).decode() for each in gather(self._models)]
            state.stateful_callbacks[KEY] = texts

    def on_init_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._convert(objects["model"])

    def on_train_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # With `model_init`, each call of `train` makes a new model.
        self._convert(objects["model"])
        if state.global_step > 0:
            texts = state.stateful_callbacks.pop(KEY, [])
            scatter(self._models, [base64.b64decode(each) for each in texts])

    def on_step_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._prepare_for_save(state, control.should_save)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        self._prepare_for_save(state, control.should_save)

    def on_evaluate(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # Under the strategy "best", the Trainer decides after this event whether to save.
        self._prepare_for_save(state, control.should_save or args.save_strategy == "best")

    def on_step_begin(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        # The step changes the histories, so a later checkpoint must not get the gathered ones.
        state.stateful_callbacks.pop(KEY, None)

    def on_save(self, args: Any, state: Any, control: Any, **objects: Any) -> None:
        if KEY not in state.stateful_callbacks:
            warnings.warn(
                f"f8c has no scaling state in the checkpoint of step {state.global_step}; "
                "list Float8Callback after the callback that sets should_save",
                stacklevel=2,
            )
