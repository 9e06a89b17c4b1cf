"""Real ranks, through the installed command and through the launchers."""

import re
from pathlib import Path

import pytest
import torch
from helpers import (
    BIN,
    COMMAND,
    ROOT,
    TINY_FLAGS,
    assert_same_result,
    assert_same_weights,
    checkpoint,
    command,
    summary,
)
from lightning.fabric.plugins.environments.lightning import find_free_network_port

pytestmark = pytest.mark.slow

DUMP = "--trainer.callbacks+=extra_models.Dumper"
DRIFTING = f"--env extra_envs:Drifting-v0 --steps 256 {TINY_FLAGS} {DUMP}"
CASES = {
    "minibatches": "--model.minibatch_size 24",
    "uneven recurrent": "--model.minibatch_size 20 "
    "--model.recurrent true --model.value_epochs 7 --data.whole_episodes 2 --data.num_envs 3",
    "pictures": "--env shaped_envs:Camera --model.shared_trunk true --model.epochs 1",
    "own actor": "--model extra_models.ResidualPPO",
    "replay": "--model TD3 --model.hidden_sizes [16] --model.warmup_steps 64 "
    "--model.minibatch_size 15 --model.updates_per_step 0.2 --model.priority_alpha 0.6",
    "sac": "--model SAC --model.hidden_sizes [16] --model.warmup_steps 64 "
    "--model.minibatch_size 15 --model.updates_per_step 0.2",
}


def agreed_state():
    first, second = (torch.load(f"rank{rank}.pt") for rank in (0, 1))
    assert_same_weights(first.pop("weights"), second.pop("weights"))
    assert first == second
    return first


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_agree_with_each_other_with_one_rank_and_across_drivers(case, cli):
    # SOAP's first axes come from too few gradients to survive another rounding.
    line = f"{DRIFTING} {CASES[case]} --model.optimizer adam --workers 0"
    for driver in ("run", "fit"):
        cli(f"{driver} {line} --out {driver}_1")
        command(f"{driver} {line} --devices 2 --out {driver}_2")
        agreed_state()
    assert_same_result("run_1", "fit_1")
    assert_same_result("run_2", "fit_2")
    assert_same_result("run_1", "run_2", tolerance=2e-4)


def test_filters_merge_across_ranks_and_a_resume():
    flags = "--data.num_envs 2 --data.whole_episodes 1 --devices 2 --workers 0 --eval-every 0"
    launcher = [BIN / "torchrun", "--nproc-per-node=2", f"--master-port={find_free_network_port()}"]
    program = [*launcher, "--master-addr=127.0.0.1", "--no-python", COMMAND]
    first = f"fit --env extra_envs:ByRank {DUMP} {flags} --steps 400 --out r"
    for line, count in ((first, 400), ("run --resume r --steps 800", 800)):
        command(line, program=program)
        merged = agreed_state()["filter"]
        assert (merged["count"], merged["mean"], merged["squares"]) == (
            count,
            [7.5],
            [18.75 * count],
        )


@pytest.mark.parametrize("driver", ["run", "fit"])
def test_fabric_run_and_one_rank_past_target_kl(driver):
    program = [
        BIN / "fabric",
        "run",
        "--devices=2",
        f"--main-port={find_free_network_port()}",
        COMMAND,
    ]
    model = "--model extra_models.LopsidedKL --model.target_kl 0.1"
    command(f"{driver} {DRIFTING} {model} --workers 0", program=program)
    assert agreed_state()["updates"] == 4 * 3
    [run] = Path("lightning_logs").iterdir()
    assert summary(run)["world_size"] == 2


@pytest.mark.parametrize("driver", ["run", "fit"])
def test_two_ranks_learn_inverted_pendulum_and_print_only_our_lines(driver, evaluate):
    printed = command(f"{driver} --env InvertedPendulum-v5 --steps 149_000 --devices 2 --out run")
    assert checkpoint("run")["progress"]["env_steps"] <= 150_000
    assert evaluate("run/checkpoints/last.ckpt")["mean"] >= 950
    for line in printed.splitlines():
        assert re.match(r"Training PPO on | *\d+% \| |Finished after ", line), line


def test_a_script_with_no_main_guard_trains_its_own_environment_on_two_ranks():
    script = ROOT / "tests" / "fixtures" / "users_script.py"
    printed = command(f"{script} devices=2", program=[BIN / "python"])
    assert printed.count("the script runs") == 1
    assert summary("run")["return_mean"] == 3 * 7 * 2


def test_soap_keeps_unlike_ranks_together():
    model = "--model extra_models.UnlikeRanksPPO --model.optimizer soap"
    command(f"run {DRIFTING} {model} --workers 0 --devices 2")
    assert agreed_state()["updates"] == 4 * 3
