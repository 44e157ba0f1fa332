"""The hook for Hugging Face's Trainer. This file is also the program of each rank."""

import json

import pytest
import torch
from support import tiny_model
from trainers import (
    IS_CPU,
    MICRO_BATCHES,
    SAVED,
    STEPS,
    check_resumes,
    is_not_head,
    run_as_rank,
    run_example,
    run_two_ranks,
)

import f8c
from f8c.trainers._checkpoints import KEY

pytestmark = pytest.mark.usefixtures("fresh_process_state")


def hugging_face_trainer(folder, callbacks, seed=0, from_init=False, **options):
    import transformers

    def make_model():
        torch.manual_seed(seed)
        return tiny_model("Llama", transformers.AutoModelForCausalLM, use_cache=False)

    settings = {"save_steps": SAVED, "max_steps": STEPS, "per_device_train_batch_size": 2}
    settings |= {"gradient_accumulation_steps": MICRO_BATCHES, "use_cpu": IS_CPU, "bf16": True}
    settings |= {"learning_rate": 1e-3, "disable_tqdm": True, "logging_strategy": "no"}
    settings |= {"data_seed": 0}
    tokens = torch.randint(64, (32, 8), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": each, "labels": each} for each in tokens]
    return transformers.Trainer(
        **({"model_init": make_model} if from_init else {"model": make_model()}),
        args=transformers.TrainingArguments(str(folder), **settings | options),
        train_dataset=data,
        eval_dataset=data[:2],
        callbacks=callbacks,
    )


def check_transformers(folder, from_init=False, **options):
    from f8c.trainers.transformers import Float8Callback

    checkpoint = folder / f"whole/checkpoint-{SAVED}"

    def run(resumes):
        callback = Float8Callback("delayed", filter=is_not_head)
        output = folder / ("resumed" if resumes else "whole")
        trainer = hugging_face_trainer(output, [callback], resumes, from_init, **options)
        assert len(callback.report.taken) == 14
        trainer.train(resume_from_checkpoint=str(checkpoint) if resumes else None)
        assert list(callback.report.left) == ["lm_head"]
        assert [len(each) for each in callback.report.regions.values()] == [2, 2]
        return trainer.model

    def drop_state():
        state = json.loads((path := checkpoint / "trainer_state.json").read_text())
        del state["stateful_callbacks"][KEY]
        path.write_text(json.dumps(state))

    check_resumes(run, drop_state)


def test_hugging_faces_trainer_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("accelerate")
    check_transformers(tmp_path)


@pytest.mark.full
@pytest.mark.parametrize(
    "options",
    [
        {"from_init": True, "restore_callback_states_from_checkpoint": True},
        {"save_strategy": "epoch", "per_device_train_batch_size": 8},
        {"save_strategy": "best", "eval_strategy": "steps", "eval_steps": SAVED},
        {"gradient_checkpointing": True},
    ],
    ids=["model_init", "epoch", "best", "gradient_checkpointing"],
)
def test_so_it_does_with_other_settings(options, tmp_path):
    pytest.importorskip("accelerate")
    check_transformers(tmp_path, **options | {"metric_for_best_model": "loss"})


@pytest.mark.full
def test_a_save_that_a_later_callback_asks_for_warns_and_has_no_stale_state(tmp_path):
    pytest.importorskip("accelerate")
    import transformers

    from f8c.trainers.transformers import Float8Callback

    class Saver(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **objects):
            if state.global_step == SAVED + 1:
                control.should_save = control.should_training_stop = True

    callback = Float8Callback("delayed", filter=lambda _, name: name == "lm_head")
    with pytest.warns(UserWarning, match=f"no scaling state in the checkpoint of step {SAVED + 1}"):
        hugging_face_trainer(tmp_path, [callback, Saver()]).train()
    texts = [each.read_text() for each in sorted(tmp_path.glob("*/trainer_state.json"))]
    assert [KEY in each for each in texts] == [True, False]


@pytest.mark.cpu
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    pytest.importorskip("accelerate")
    import transformers

    monkeypatch.chdir(tmp_path)
    given = hugging_face_trainer(tmp_path, [])
    names = {"model": given.model, "args": given.args, "dataset": given.train_dataset}
    run_example("transformers", Trainer=transformers.Trainer, **names)
    assert len(f8c.Report(given.model).taken) == 14


@pytest.mark.cpu
@pytest.mark.full
def test_each_of_two_ranks_resumes_with_its_own_histories(tmp_path):
    pytest.importorskip("accelerate")
    run_two_ranks(__file__, "resumes", tmp_path)


if __name__ == "__main__":
    run_as_rank({"resumes": check_transformers})
