"""What all hooks of f8c.trainers have in common. This file is also the program of each rank."""

import subprocess
import sys

import pytest
from trainers import has_histories, rank, run_as_rank, run_two_ranks, with_histories

from f8c.trainers._checkpoints import gather, scatter


@pytest.mark.full
def test_importing_f8c_imports_no_trainer():
    names = {"accelerate", "lightning", "torchtitan", "transformers"}
    program = f"import sys, f8c.trainers._checkpoints; sys.exit(sys.modules.keys() & {names} or 0)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_state_that_lacks_a_layer_gives_a_warning_and_empty_histories():
    saved, model = gather([with_histories(filter=lambda _, name: name == "0")]), with_histories()
    with pytest.warns(UserWarning, match="resumes with empty histories: .* float8 layer '1'"):
        scatter([model], saved)
    assert not has_histories(model)


def check_new_ranks(folder):
    model = with_histories()
    scatter([model], gather([model])[:1])
    assert has_histories(model) == (rank() == 0)
    scatter([model], [(folder.parent / "single").read_bytes()])
    assert has_histories(model)


@pytest.mark.cpu
@pytest.mark.full
def test_a_new_rank_gets_the_histories_of_a_single_process_but_not_of_another_rank(tmp_path):
    (tmp_path / "single").write_bytes(*gather([with_histories()]))
    run_two_ranks(__file__, "new-ranks", tmp_path)


if __name__ == "__main__":
    run_as_rank({"new-ranks": check_new_ranks})
