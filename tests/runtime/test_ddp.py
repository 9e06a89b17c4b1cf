"""Real ranks, started by the command itself and by launchers."""

import re
from pathlib import Path

import pytest
import torch
from forked import Forked, finish_all, launch_two_ranks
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
DRIFTING = f"--env extra_envs:Drifting-v0 --steps 192 {TINY_FLAGS} --workers 0 {DUMP}"
ADAM = "--model.optimizer adam"  # SOAP's first axes do not survive another rounding
CASES = {
    "minibatches": "--model.minibatch_size 24",
    "uneven recurrent": "--model.minibatch_size 20 "
    "--model.recurrent true --model.value_epochs 7 --data.whole_episodes 2 --data.num_envs 3",
    "novelty": "--env MountainCarContinuous-v0 --data.rollout_steps 2100 --model.epochs 1 "
    "--model.minibatch_size 4200",
    "pictures": "--env shaped_envs:Camera --model.shared_trunk true --model.epochs 1",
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


def assert_only_our_lines(printed):
    lines = printed.splitlines()
    assert lines[0].startswith("Training PPO on ") and lines[-1].startswith("Finished after ")
    assert lines[1].startswith("The actor and the critic read ")
    for line in lines[2:-1]:
        assert re.match(r" *\d+% \| |Return: |Verdict: |Likeliest cause: |Try ", line), line


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_agree_with_each_other_with_one_rank_and_across_drivers(case, cli):
    line = f"{DRIFTING} {CASES[case]} {ADAM}"
    for driver in ("run", "fit"):
        cli(f"{driver} {line} --out {driver}_1")
        finish_all(launch_two_ranks(f"{driver} {line} --out {driver}_2"))
        agreed_state()
    assert_same_result("run_1", "fit_1")
    assert_same_result("run_2", "fit_2")
    assert_same_result("run_1", "run_2", tolerance=2e-4)


def test_a_rank_that_we_start_trains_a_users_own_actor_as_one_rank_does(cli):
    line = f"fit {DRIFTING} --model extra_models.ResidualPPO {ADAM}"
    cli(f"{line} --out one")
    printed = Forked(f"{line} --devices 2 --out two").finish()
    agreed_state()
    assert_same_result("one", "two", tolerance=2e-4)
    assert_only_our_lines(printed.replace("ResidualPPO", "PPO"))


def test_filters_merge_across_ranks_and_a_resume():
    flags = "--data.num_envs 2 --data.whole_episodes 1 --devices 2 --workers 0 --eval-every 0"
    first = f"fit --env extra_envs:ByRank {DUMP} {flags} --model.epochs 1 --steps 400 --out r"
    for line, count in ((first, 400), ("run --resume r --steps 800", 800)):
        finish_all(launch_two_ranks(line))
        merged = agreed_state()["filter"]
        assert merged["count"] == count
        assert merged["mean"] == [7.5]
        assert merged["squares"] == [18.75 * count]


LOPSIDED = f"{DRIFTING} --model.target_kl 0.1 --trainer.callbacks+=rank_callbacks.LopsidedKL"


def assert_both_stopped_at_the_third_update():
    assert agreed_state()["updates"] == 3 * 3
    [run] = Path("lightning_logs").iterdir()
    assert summary(run)["world_size"] == 2


def test_one_rank_past_target_kl_stops_both_under_fabric_run():
    port = find_free_network_port()
    program = [BIN / "fabric", "run", "--devices=2", f"--main-port={port}", COMMAND]
    command(f"run {LOPSIDED}", program=program)
    assert_both_stopped_at_the_third_update()


def test_so_it_does_under_the_trainer_with_the_variables_of_fabric_run():
    variables = {"LT_CLI_USED": "1", "LT_DEVICES": "2", "LT_NUM_NODES": "1"}
    finish_all(launch_two_ranks(f"fit {LOPSIDED}", LOCAL_WORLD_SIZE="2", **variables))
    assert_both_stopped_at_the_third_update()


@pytest.mark.long
@pytest.mark.parametrize("driver", ["run", "fit"])
def test_two_ranks_learn_inverted_pendulum(driver, evaluate):
    command(f"{driver} --env InvertedPendulum-v5 --steps 149_000 --devices 2 --out run")
    assert checkpoint("run")["progress"]["env_steps"] <= 150_000
    assert evaluate("run/checkpoints/last.ckpt")["mean"] >= 950


def test_a_script_with_no_main_guard_trains_its_own_environment_on_two_ranks():
    script = ROOT / "tests" / "fixtures" / "users_script.py"
    printed = command(f"{script} devices=2", program=[BIN / "python"])
    assert printed.count("the script runs") == 1
    assert_only_our_lines(printed.replace("the script runs\n", ""))
    assert summary("run")["return_mean"] == 3 * 7 * 2


def test_soap_keeps_unlike_ranks_together():
    model = "--model extra_models.UnlikeRanksPPO --model.optimizer soap"
    finish_all(launch_two_ranks(f"run {DRIFTING} {model} --steps 256"))
    assert agreed_state()["updates"] == 4 * 3
