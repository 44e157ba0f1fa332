"""The hooks of f8c.trainers, against the real packages.

This file is also the program of each rank, but for torchtitan's.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torch.distributed as dist
from support import DEVICE, HIDDEN, WIDTH, Block, assert_same, batch, tiny_model
from torch import nn

import f8c
from f8c.trainers._checkpoints import KEY, gather, scatter

IS_CPU = DEVICE.type == "cpu"
SAVED, STEPS, MICRO_BATCHES = 2, 4, 2
"""A run saves after SAVED of its STEPS."""
MANUAL = Path(__file__).parents[2] / "docs/trainers.md"


def is_not_head(layer, name):
    return name != "lm_head"


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def edit_once(edit):
    """Changes a checkpoint while no rank writes or reads it."""
    wait = dist.barrier if dist.is_initialized() else lambda: None
    wait()
    if rank() == 0:
        edit()
    wait()


def outcome(model):
    weights = {name: each.detach() for name, each in model.named_parameters()}
    return {k: getattr(v, "full_tensor", v.clone)() for k, v in weights.items()}


def has_histories(model):
    states = map(safetensors.torch.load, f8c.scaling_state(model).values())
    return any(amaxes.any() for state in states for amaxes in state.values())


def check_resumes(run, drop_state):
    """`run(resumes)` trains a new model. `drop_state()` takes f8c's part from the checkpoint."""
    whole = run(resumes=False)
    resumed = run(resumes=True)
    assert_same(outcome(resumed), want := outcome(whole))
    assert f8c.scaling_state(resumed) == f8c.scaling_state(whole)
    edit_once(drop_state)
    got = outcome(run(resumes=True))
    assert any(not torch.equal(got[name], want[name]) for name in want)
    torch.testing.assert_close(got, want, rtol=0, atol=0.02)


def network(is_resumed=False):
    """A resumed run starts from other weights, as it does in a new process."""
    torch.manual_seed(is_resumed)
    return nn.Sequential(Block(), Block()).to(DEVICE)


def samples():
    """Their size falls, so a history holds larger amaxes than a later step has by itself."""
    return [batch(n, (8, WIDTH), spread=0.8**n) for n in range(2 * STEPS * MICRO_BATCHES)]


def micro_batches(number):
    first = 2 * MICRO_BATCHES * number + rank()
    return samples()[first : first + 2 * MICRO_BATCHES : 2]


def loss_of(model, x):
    return model(x).float().square().mean()


def optimizer_of(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.5)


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


def check_accelerate(folder):
    from accelerate import Accelerator

    from f8c.trainers.accelerate import convert

    def run(resumes):
        options = {"mixed_precision": "bf16", "gradient_accumulation_steps": MICRO_BATCHES}
        accelerator, model = Accelerator(cpu=IS_CPU, **options), network(resumes)
        first = convert(accelerator, model[0], "delayed")
        convert(accelerator, model[1], "delayed", filter=lambda _, name: name == "mlp.up")
        prepared, optimizer = accelerator.prepare(model, optimizer_of(model))
        assert (prepared is not model) == dist.is_initialized()
        if resumes:
            accelerator.load_state(folder)
            assert not prepared._load_state_dict_post_hooks
        for number in range(SAVED * resumes, STEPS):
            for x in micro_batches(number):
                with accelerator.accumulate(prepared):
                    accelerator.backward(loss_of(prepared, x))
                    optimizer.step()
                    optimizer.zero_grad()
            if number + 1 == SAVED:
                accelerator.save_state(folder)
                accelerator.wait_for_everyone()
        assert first.regions == {"": [["mlp.up", "mlp.down"]]}
        assert list(f8c.Report(model[1]).taken) == ["mlp.up"]
        return model

    check_resumes(run, lambda: [each.unlink() for each in folder.glob(f"{KEY}_*")])


def lightning_module(is_resumed, shards, converts_first):
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network(is_resumed)

        def configure_model(self):
            if converts_first:
                self.trainer.precision_plugin.convert_module(self)
            for each in self.network if shards else ():
                torch.distributed.fsdp.fully_shard(each, mesh=self.device_mesh["data_parallel"])

        def train_dataloader(self):
            """An epoch has SAVED steps, since Lightning resumes exactly only between epochs."""
            return [*range(MICRO_BATCHES)] * SAVED

        def training_step(self, index):
            assert torch.is_autocast_enabled(DEVICE.type)
            return loss_of(self.network, micro_batches(self.global_step)[index])

        def configure_optimizers(self):
            return optimizer_of(self)

    return Regression()


QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def lightning_ranks():
    return {"accelerator": DEVICE.type, "devices": 2 if dist.is_initialized() else 1}


def check_lightning(folder, shards=False, converts_first=False, **options):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.strategies import ModelParallelStrategy

    from f8c.trainers.lightning import Float8Precision

    checkpoint = folder / "whole/epoch=0.ckpt"

    def run(resumes):
        plugin = Float8Precision("delayed", device=DEVICE.type, **options)
        model = lightning_module(resumes, shards, converts_first)
        output = folder / ("resumed" if resumes else "whole")
        trainer = lightning.Trainer(
            plugins=plugin,
            callbacks=ModelCheckpoint(output, "{epoch}", save_top_k=-1),
            strategy=ModelParallelStrategy(2, 1) if shards else "auto",
            max_epochs=STEPS // SAVED,
            accumulate_grad_batches=MICRO_BATCHES,
            **QUIET | lightning_ranks(),
        )
        trainer.fit(model, ckpt_path=checkpoint if resumes else None, weights_only=True)
        assert trainer.global_step == STEPS
        assert list(plugin.report.regions) == ["network.0", "network.1"]
        before = f8c.scaling_state(model)
        assert f8c.scaling_state(plugin.convert_module(model)) == before
        return model

    def drop_state():
        state = torch.load(path := checkpoint / "meta.pt" if shards else checkpoint)
        del state["Float8Precision"]
        torch.save(state, path)

    check_resumes(run, drop_state)


def check_fabric(folder):
    import lightning

    from f8c.trainers.lightning import FabricFloat8Precision

    checkpoint = folder / "fabric.ckpt"

    def run(resumes):
        plugin, model = FabricFloat8Precision("delayed", device=DEVICE.type), network(resumes)
        fabric = lightning.Fabric(plugins=plugin, **lightning_ranks())
        fabric.launch()
        prepared, optimizer = fabric.setup(model, optimizer_of(model))
        state = {"model": prepared, "optimizer": optimizer, "scales": plugin}
        if resumes:
            fabric.load(checkpoint, state, strict=False)
        for number in range(SAVED * resumes, STEPS):
            for index, x in enumerate(micro_batches(number)):
                with fabric.no_backward_sync(prepared, enabled=index + 1 < MICRO_BATCHES):
                    fabric.backward(loss_of(prepared, x))
            optimizer.step()
            optimizer.zero_grad()
            if number + 1 == SAVED:
                fabric.save(checkpoint, state)
        assert list(plugin.report.regions) == ["0", "1"]
        return model

    def drop_state():
        state = torch.load(checkpoint)
        del state["scales"]
        state["model"] = dict(state["model"])
        torch.save(state, checkpoint)

    check_resumes(run, drop_state)


@pytest.fixture(autouse=True)
def fresh_process_state():
    """Accelerate keeps its settings in singletons, and both packages set environment variables."""
    environment = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(environment)
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)
        state.GradientState._reset_state()


@pytest.mark.full
def test_importing_f8c_imports_no_trainer():
    names = {"accelerate", "lightning", "torchtitan", "transformers"}
    program = f"import sys, f8c.trainers._checkpoints; sys.exit(sys.modules.keys() & {names} or 0)"
    subprocess.run([sys.executable, "-c", program], check=True)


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
        {"activation_checkpointing": True},
    ],
    ids=["model_init", "epoch", "best", "activation_checkpointing"],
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


def test_accelerate_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("accelerate")
    check_accelerate(tmp_path)


def test_lightnings_trainer_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("lightning")
    check_lightning(tmp_path)


@pytest.mark.full
def test_fabric_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("lightning")
    check_fabric(tmp_path)


def with_histories(**options):
    model = nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)).to(DEVICE)
    f8c.convert(model, "delayed", **options)
    loss_of(model, samples()[0]).backward()
    f8c.end_step(model)
    assert has_histories(model)
    return model


def test_state_that_lacks_a_layer_gives_a_warning_and_empty_histories():
    saved, model = gather([with_histories(filter=lambda _, name: name == "0")]), with_histories()
    with pytest.warns(UserWarning, match="resumes with empty histories: .* float8 layer '1'"):
        scatter([model], saved)
    assert not has_histories(model)


def test_accelerate_restores_at_once_if_it_has_no_weights_left_to_load(tmp_path):
    """That is the case under FSDP, which accelerate does not offer on a CPU."""
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=IS_CPU)
    from f8c.trainers.accelerate import convert

    convert(accelerator, model := with_histories(), "delayed")
    loss_of(model, samples()[1]).backward()
    f8c.end_step(model)
    accelerator.save_state(tmp_path)
    saved = f8c.scaling_state(model)
    scatter([model], [])
    assert f8c.scaling_state(model) != saved
    accelerator.load_state(tmp_path)
    assert f8c.scaling_state(model) == saved


def check_new_ranks(folder):
    model = with_histories()
    scatter([model], gather([model])[:1])
    assert has_histories(model) == (rank() == 0)
    scatter([model], [(folder.parent / "single").read_bytes()])
    assert has_histories(model)


def run_example(module, **names):
    """Runs the manual's block that imports from a module of f8c.trainers, and returns its names."""
    blocks = re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    [block] = [each for each in blocks if f"f8c.trainers.{module}" in each]
    exec(block, names)
    return names


@pytest.mark.cpu
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    accelerate, lightning = map(pytest.importorskip, ("accelerate", "lightning"))
    import transformers

    monkeypatch.chdir(tmp_path)
    given = hugging_face_trainer(tmp_path, [])
    names = {"model": given.model, "args": given.args, "dataset": given.train_dataset}
    run_example("transformers", Trainer=transformers.Trainer, **names)
    assert len(f8c.Report(given.model).taken) == 14

    names = {"model": (model := network()), "optimizer": optimizer_of(model)}
    run_example("accelerate", accelerator=accelerate.Accelerator(cpu=IS_CPU), **names)
    assert (tmp_path / f"step-100/{KEY}_0.bin").exists()

    trainer = run_example("lightning import Float8", lightning=lightning)["trainer"]
    assert type(trainer.precision_plugin).__name__ == "Float8Precision"
    names = {"model": (model := network()), "optimizer": optimizer_of(model)}
    run_example("lightning import Fabric", lightning=lightning, **names)
    assert KEY in torch.load("step-100.ckpt")["scales"]


def run_two_ranks(program, *arguments):
    """Starts them as a launcher would. They meet through a file, and talk over loopback."""
    shared = {"F8C_TEST_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    shared |= {"MASTER_PORT": "0"}
    command = [sys.executable, "-W", "error:f8c ", program, *arguments]
    ranks = [
        subprocess.Popen(command, env=os.environ | shared | {"RANK": each, "LOCAL_RANK": each})
        for each in "01"
    ]
    try:
        assert [each.wait(timeout=900) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()


def join_ranks(folder):
    own = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{folder}/store", rank=own, world_size=2)


ON_TWO_RANKS = {
    "transformers": check_transformers,
    "accelerate": check_accelerate,
    "lightning": check_lightning,
    "lightning-fsdp2": lambda folder: check_lightning(folder, shards=True),
    "lightning-float8-all-gather": lambda folder: check_lightning(
        folder, shards=True, converts_first=True, float8_all_gather=True
    ),
    "lightning-fabric": check_fabric,
}


@pytest.mark.cpu
@pytest.mark.full
@pytest.mark.parametrize("name", ON_TWO_RANKS)
def test_each_of_two_ranks_resumes_with_its_own_histories(name, tmp_path):
    pytest.importorskip("lightning" if name.startswith("lightning") else "accelerate")
    run_two_ranks(__file__, name, tmp_path)


@pytest.mark.cpu
@pytest.mark.full
def test_a_new_rank_gets_the_histories_of_a_single_process_but_not_of_another_rank(tmp_path):
    (tmp_path / "single").write_bytes(*gather([with_histories()]))
    run_two_ranks(__file__, "new-ranks", tmp_path)


def run_torchtitan(check, folder):
    if not importlib.util.find_spec("torchtitan"):
        pytest.skip("torchtitan is not installed")
    run_two_ranks(Path(__file__).with_name("torchtitan_ranks.py"), check, folder)


@pytest.mark.cpu
def test_torchtitan_fuses_its_blocks_and_resumes_bit_for_bit(tmp_path):
    run_torchtitan("resuming", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
def test_torchtitan_saves_asynchronously_and_recomputes_only_what_its_policy_says(tmp_path):
    run_torchtitan("variants", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
def test_torchtitans_debug_llama_follows_its_bf16_loss_for_50_steps(tmp_path):
    run_torchtitan("losses", tmp_path)


@pytest.mark.cpu
@pytest.mark.full
@pytest.mark.parametrize("check", ["experts", "expert-parallelism"])
def test_torchtitans_experts_are_float8_and_follow_its_bf16_loss(check, tmp_path):
    run_torchtitan(check, tmp_path)


if __name__ == "__main__":
    join_ranks(sys.argv[2])
    (ON_TWO_RANKS | {"new-ranks": check_new_ranks})[sys.argv[1]](Path(sys.argv[2], "run"))
    dist.destroy_process_group()
