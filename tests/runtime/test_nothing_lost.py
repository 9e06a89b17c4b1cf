"""Mishaps that must cost no work: moved folders, closed pipes, cut files, stuck ranks."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from forked import Forked, finish_all, instead_run, launch_two_ranks
from helpers import (
    COMMAND,
    TINY,
    TINY_FLAGS,
    assert_same_result,
    checkpoint,
    summary,
    train,
    wait_until,
)

import lit_dppo

AIM = f"--env report_envs:Aim-v0 {TINY_FLAGS} --workers 0"
IMPATIENT = """
from unittest import mock
limits = {"_TICK_SECONDS": 0.5, "_SILENT_SECONDS": 6, "_LEAST_WAIT_SECONDS": 2}
mock.patch.multiple("lit_dppo.callbacks.rank_watch", **limits).start()
"""
TALKATIVE = f"run --env awkward_envs:Talkative-v0 {TINY_FLAGS} --workers 1 --steps 640 --out run"


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("env", ["report_envs:Wanderer-v0", "awkward_envs:Burrower-v0"])
@pytest.mark.slow
def test_an_environment_may_change_the_working_directory(env, workers, cli, tmp_path):
    Path("assets").mkdir()
    Path("assets/gain").write_text("1")
    cli(f"run --env {env} {TINY_FLAGS} --eval-every 64 --workers {workers} --steps 64 --out mine")
    cli("run --resume mine --steps 128")
    cli("evaluate mine mine")
    cli(f"check --env {env} --steps 20")
    assert Path.cwd() == tmp_path and summary("mine")["worker_restarts"] == 0
    assert checkpoint("mine")["progress"]["env_steps"] == 128


def test_so_may_a_module_as_it_is_imported_and_a_callback(tmp_path):
    class Leaver(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            os.chdir(tmp_path / "deeper" / "still")

    Path("deeper/still").mkdir(parents=True)
    Path("mover.py").write_text("import os\nfrom report_envs import Aim\nos.chdir('deeper')")
    run = train("mover:Aim", 128, data=TINY, out="mine", trainer={"callbacks": [Leaver()]})
    assert run == Path("mine") and checkpoint(run)["progress"]["env_steps"] == 128


@pytest.mark.slow
def test_a_closed_output_does_no_harm():
    subprocess.run(["bash", "-c", f"{COMMAND} {TALKATIVE} >&-"], check=True)
    assert (summary("run")["status"], summary("run")["worker_restarts"]) == ("finished", 0)


@pytest.mark.slow
def test_nor_does_a_pipe_whose_reader_leaves():
    setup = """if True:
        import subprocess
        head = subprocess.Popen(["head", "-1"], stdin=subprocess.PIPE)
        os.dup2(head.stdin.fileno(), 1)
        os.dup2(head.stdin.fileno(), 2)
    """
    assert Forked(TALKATIVE, setup).finish().count("\n") == 1
    assert (summary("run")["status"], summary("run")["worker_restarts"]) == ("finished", 0)


@pytest.mark.slow
def test_a_config_that_was_cut_short_is_noticed(cli):
    flags = f"{AIM} --model.lr_schedule constant --model.clip_range 0.123 --data.reward_scale 3"
    cli(f"run {flags} --steps 128 --out whole")
    cli(f"run {flags} --steps 64 --out half")
    text = Path("half/config.yaml").read_text()
    for kept in (0, 0.3, 0.62, 0.9, 0.99):
        run = shutil.copytree("half", f"kept_{kept}")
        Path(run, "config.yaml").write_text(text[: int(kept * len(text))])
        assert "config.yaml was cut short" in cli(f"run --resume {run} --steps 128").err
        assert_same_result(run, "whole")
        assert Path(run, "config.yaml").read_text() == Path("whole/config.yaml").read_text()


@pytest.mark.slow
def test_an_edited_config_is_honoured_and_a_new_run_hears_of_a_cut_one(cli):
    cli(f"run {AIM} --steps 64 --out run")
    file = Path("run/config.yaml")
    file.write_text(file.read_text().replace("\nsteps: 64", "\nsteps: 128"))
    assert "cut short" not in cli("run --resume run").err and summary("run")["env_steps"] == 128
    file.write_text(file.read_text().partition("  overlap")[0])
    assert "cut short" in cli("run --config run/config.yaml").err


@pytest.mark.parametrize("status", ["finished", "running"])
@pytest.mark.parametrize("lose", [lambda folder: (folder / "last.ckpt").unlink(), shutil.rmtree])
def test_a_run_that_has_lost_its_checkpoint_does_not_start_again(lose, status, cli):
    cli(f"run {AIM} --steps 192 --out run")
    lose(Path("run/checkpoints"))
    file = Path("run/summary.json")
    file.write_text(file.read_text().replace("finished", status))
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    assert "has lost its checkpoints/last.ckpt" in cli("run --resume run", status=2).err
    assert before == {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_spent_budget_makes_no_new_run(cli):
    cli(f"run {AIM} --steps 128 --out run")
    shutil.copy("run/checkpoints/last.ckpt", "alone.ckpt")
    for flags in (
        "run --out new",
        "alone.ckpt",
        "run --out new --steps 999 --trainer.max_epochs 2",
    ):
        assert "has spent its budget" in cli(f"run --resume {flags}", status=2).err
    assert not Path("new").exists() and not Path("lightning_logs").exists()


@pytest.mark.slow
def test_a_frozen_rank_is_reported_and_sigterm_ends_the_run():
    process = Forked(f"run {AIM} --steps 1e9 --devices 2 --out run", IMPATIENT)
    wait_until(Path("run/checkpoints/last.ckpt").exists)
    process.running("lit_dppo.cli.rank")[0].send_signal(signal.SIGSTOP)
    wait_until(lambda: "Rank 1 has stopped answering" in process.output)
    process.popen.terminate()
    assert process.finish(143).count("stopped answering") == 1
    assert summary("run")["status"] == "interrupted"


@pytest.mark.long
def test_so_is_a_rank_that_hangs_in_an_update():
    line = f"run {AIM} --trainer.callbacks+=rank_callbacks.Hanging --steps 1e9 --out run"
    first, second = launch_two_ranks(line, IMPATIENT)
    wait_until(lambda: "Rank 1 has stopped answering" in first.output)
    first.popen.terminate()
    second.popen.terminate()
    assert finish_all([first, second], 143).count("stopped answering") == 1
    assert summary("run")["status"] == "interrupted"


@pytest.mark.slow
def test_a_disk_that_fills_under_tensorboard_gets_a_message(capfd):
    class Filler(lit_dppo.RunCallback):
        def on_iteration_end(self, run):
            if run.progress.iteration == 2:
                (events,) = run.folder.glob("events.*")
                events.unlink()
                events.symlink_to("/dev/full")

    with pytest.raises(RuntimeError, match="No space left on device"):
        train("report_envs:Aim-v0", 1e5, data=TINY, trainer={"callbacks": [Filler()]}, out="run")
    assert "Traceback" not in capfd.readouterr().err and summary("run")["status"] == "failed"
    assert checkpoint("run")["global_step"] > 0


@pytest.mark.slow
def test_running_out_of_file_descriptors_gets_a_message():
    setup = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))"
    said = Forked("run --env CartPole-v1 --workers 16", setup).finish(1)
    assert "ulimit -n" in said and "Traceback" not in said


RESTORE = """
import sys
from pathlib import Path
import torch
from helpers import CPU, job_and_snapshot
from lit_dppo.checkpoint.experience import read_experience, write_experience
from lit_dppo.data.replay import Replay

replay = Replay(500_000, 4, job_and_snapshot("HalfCheetah-v5")[0].architecture, 0, CPU)
peak = lambda: 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
if sys.argv[1] == "write":
    replay.added = 700_000
    replay.columns["rewards"][:] = torch.arange(500_000)
    write_experience({"replay": replay.save()}, Path("saved"))
else:
    before = peak()
    replay.restore(read_experience(Path("saved"))["replay"])
    print(f"share {(peak() - before) / replay.bytes}")
    assert replay.added == 700_000 and replay.columns["rewards"].tolist() == list(range(500_000))
"""


@pytest.mark.slow
def test_a_resume_holds_the_replay_only_once():
    Path("restore.py").write_text(RESTORE)
    Forked("write", instead_run("restore.py")).finish()
    said = Forked("read", instead_run("restore.py")).finish()
    assert 0.5 < float(re.search(r"share (\S+)", said)[1]) < 1.3
