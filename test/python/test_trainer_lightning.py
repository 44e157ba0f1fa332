"""The hooks for Lightning's Trainer and Fabric. This file is also the program of each rank."""

import pytest
import torch
import torch.distributed as dist
from support import DEVICE
from trainers import (
    MICRO_BATCHES,
    SAVED,
    STEPS,
    check_resumes,
    loss_of,
    micro_batches,
    network,
    optimizer_of,
    run_as_rank,
    run_example,
    run_two_ranks,
)

import f8c
from f8c.trainers._checkpoints import KEY

pytestmark = pytest.mark.usefixtures("fresh_process_state")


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


def test_lightnings_trainer_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("lightning")
    check_lightning(tmp_path)


@pytest.mark.full
def test_fabric_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("lightning")
    check_fabric(tmp_path)


@pytest.mark.cpu
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    lightning = pytest.importorskip("lightning")
    monkeypatch.chdir(tmp_path)
    trainer = run_example("lightning import Float8", lightning=lightning)["trainer"]
    assert type(trainer.precision_plugin).__name__ == "Float8Precision"
    names = {"model": (model := network()), "optimizer": optimizer_of(model)}
    run_example("lightning import Fabric", lightning=lightning, **names)
    assert KEY in torch.load("step-100.ckpt")["scales"]


ON_TWO_RANKS = {
    "ddp": check_lightning,
    "fsdp2": lambda folder: check_lightning(folder, shards=True),
    "float8-all-gather": lambda folder: check_lightning(
        folder, shards=True, converts_first=True, float8_all_gather=True
    ),
    "fabric": check_fabric,
}


@pytest.mark.cpu
@pytest.mark.full
@pytest.mark.parametrize("name", ON_TWO_RANKS)
def test_each_of_two_ranks_resumes_with_its_own_histories(name, tmp_path):
    pytest.importorskip("lightning")
    run_two_ranks(__file__, name, tmp_path)


if __name__ == "__main__":
    run_as_rank(ON_TWO_RANKS)
