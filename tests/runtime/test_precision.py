import pytest
from forked import finish_all, launch_two_ranks
from helpers import TINY_FLAGS, assert_same_result
from precision_checks import MODELS, assert_computed_in_bf16, check_mixed_precision


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_both_drivers_compute_alike_in_bf16(model):
    check_mixed_precision(model, {"accelerator": "cpu"})


@pytest.mark.slow
def test_two_ranks_keep_the_batch_in_float32():
    flags = "--model.distribution beta --trainer.precision bf16-mixed --trainer.accelerator cpu"
    flags += f" {TINY_FLAGS} --devices 2 --workers 0 --data.overlap false"
    flags += " --trainer.callbacks+=precision_checks.Witness"
    for driver in ("run", "fit"):
        finish_all(
            launch_two_ranks(f"{driver} --env Walker2d-v5 --steps 128 {flags} --out {driver}")
        )
        assert_computed_in_bf16(rank=1)
    assert_same_result("run", "fit")
