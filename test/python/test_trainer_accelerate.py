"""The hook for accelerate. This file is also the program of each rank."""

import pytest
import torch.distributed as dist
from trainers import (
    IS_CPU,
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
    samples,
    with_histories,
)

import f8c
from f8c.trainers._checkpoints import KEY, scatter

pytestmark = pytest.mark.usefixtures("fresh_process_state")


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


def test_accelerate_resumes_bit_for_bit(tmp_path):
    pytest.importorskip("accelerate")
    check_accelerate(tmp_path)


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


@pytest.mark.cpu
def test_the_manuals_example_runs(tmp_path, monkeypatch):
    accelerate = pytest.importorskip("accelerate")
    monkeypatch.chdir(tmp_path)
    names = {"model": (model := network()), "optimizer": optimizer_of(model)}
    run_example("accelerate", accelerator=accelerate.Accelerator(cpu=IS_CPU), **names)
    assert (tmp_path / f"step-100/{KEY}_0.bin").exists()


@pytest.mark.cpu
@pytest.mark.full
def test_each_of_two_ranks_resumes_with_its_own_histories(tmp_path):
    pytest.importorskip("accelerate")
    run_two_ranks(__file__, "resumes", tmp_path)


if __name__ == "__main__":
    run_as_rank({"resumes": check_accelerate})
