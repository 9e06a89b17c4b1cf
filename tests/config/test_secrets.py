"""Secrets reach the code that needs them, and no file or message."""

import contextlib
import io
import json
import re
import shlex
import traceback
import zipfile
import zlib
from pathlib import Path

import gymnasium as gym
import pytest
import secret_envs
import torch
from helpers import TINY, TINY_FLAGS, TINY_SAC, assert_same_result, checkpoint, train
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger
from secret_envs import MARK

import lit_dppo
from lit_dppo.envs.state.env_state import EnvState
from lit_dppo.redaction import PLACEHOLDER, redact

KEY = f"{MARK}key-1"
SERVICE = "secret_envs:Service-v0"
KWARGS = {"api_key": KEY, "server": {"port": 80, "password": f"{MARK}pw"}, "sign": -1.0}
SMALL = f"{TINY_FLAGS} --workers 0 --model.epochs 1 --model.lr_schedule constant"


def unpacked(content):
    """The bytes, and whatever is zipped or compressed inside them."""
    yield content
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        for name in archive.namelist():
            yield from unpacked(archive.read(name))
        return
    for header in re.finditer(b"\x78\x01", content):
        with contextlib.suppress(zlib.error):
            yield zlib.decompressobj().decompress(content[header.start() :])


def leaks(folder="."):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    mark = MARK.encode()
    holding = [path for path in files if any(mark in part for part in unpacked(path.read_bytes()))]
    return [str(path) for path in files if path in holding or MARK in str(path)]


@pytest.fixture
def cli(cli):
    def run(line, status=0):
        printed = cli(line, status)
        assert MARK not in printed.out + printed.err
        return printed

    return run


def flag(kwargs):
    return f"--env-kwargs {shlex.quote(json.dumps(kwargs))}"


def answer(cli, line, value=f"{MARK}new"):
    """Runs a command that must ask for secrets, and then again with the flags that it names."""
    asked = re.search("Add (.*) with the value in place of", cli(line, 2).err)[1]
    assert "Add" in cli(f"{line} {asked}", 2).err  # a placeholder is no answer
    return cli(f"{line} {asked.replace(PLACEHOLDER, value)}")


def test_names_of_secrets():
    names = """api_key apiKey API-KEY APIKEY X-Api-Key OPENAI_API_KEY api_key_2 api_keys token
        auth_token hf_token accessToken secret client_secret secret_key password passwd dbPassword
        credentials private_key Authorization access_key aws_secret_access_key auth passphrase
        token_prod per_user_token auth_header"""
    assert set(redact(dict.fromkeys(names.split(), "text")).values()) == {PLACEHOLDER}
    assert redact({"password": 123456, "credentials": {"user": "a"}, "list": [{"token": "a"}]}) == {
        "password": PLACEHOLDER,
        "credentials": PLACEHOLDER,
        "list": [{"token": PLACEHOLDER}],
    }


def test_innocent_settings_are_kept():
    names = """max_tokens num_tokens tokens token_dim actor_keys info_keys key goal_key tokenizer
        pad_token reward_per_token password_file api_key_env secret_door author monkey bypass"""
    settings = {name: ["text", 4096] for name in names.split()}
    settings |= {"token": None, "secret": 7, "password": "", "api_key": False, "auth": 0.5}
    settings |= {"keys": ("token", "position"), "url": "ssh://git@host:22/a?key=1", "path": "a=1"}
    assert redact(settings) == settings


@pytest.mark.parametrize(
    "text",
    [
        "postgres://bob:{}@host:5432/db",
        "redis://:{}@host",
        "https://{}@host/repo",
        "https://host/v1?user=bob&api_key={}&page=2",
        "host=a password={} port=1",
        "Authorization: Bearer {}",
        "sim --token {} --fast",
        "token: {}",
        '{{"token": "{}", "n": 1}}',
    ],
)
def test_secrets_inside_text(text):
    hidden = redact(text.format("p4ss.w0rd"))
    assert hidden == redact(hidden) == text.format(PLACEHOLDER)


@pytest.mark.parametrize(
    "settings",
    [
        lambda secret: [["Authorization", secret], ("api_key", secret)],
        lambda secret: {"name": "API_KEY", "value": secret},
        lambda secret: {"gemini_key": secret},
    ],
)
def test_secrets_under_names_that_are_given_in_other_ways(settings):
    assert redact(settings(f"{MARK}0123456789abcdef")) == settings(PLACEHOLDER)


def test_a_secret_is_hidden_under_other_names_too():
    settings = {"api_key": KEY, "header": f"Key {KEY}", "arguments": ["--password", "a", "b"]}
    assert redact(settings) == {
        "api_key": PLACEHOLDER,
        "header": f"Key {PLACEHOLDER}",
        "arguments": ["--password", PLACEHOLDER, "b"],
    }


@pytest.mark.slow
def test_mirror_with_an_api_key(cli):
    for out, kwargs in (("a", {"api_key": KEY}), ("b", {"api_key": f"{KEY}b", "fee": 0.5})):
        mirror = f"--env field_envs:Mirror-v0 {flag(kwargs)}"
        cli(f"run {mirror} {SMALL} --steps 64 --eval-every 64 --out {out}")
    assert "api_key" in cli("plot a b --to curves.svg").out
    assert Path("a/checkpoints/best.ckpt").exists() and not leaks()
    assert flag({"api_key": PLACEHOLDER}) in cli("evaluate b", 2).err
    assert "api_key" in cli("play b --video a.gif", 2).err
    assert lit_dppo.load("b").act([0.5]).shape == (1,)
    free = lit_dppo.evaluate("b", env_kwargs={"api_key": KEY, "fee": 0})
    assert lit_dppo.evaluate("b", env_kwargs={"api_key": KEY}).mean == pytest.approx(free.mean - 5)


@pytest.mark.slow
def test_every_command_asks_and_keeps_the_other_kwargs(cli):
    arguments = f"{{token: {MARK}w, shape: !!python/tuple [1]}}"
    wrappers = f"[{{class_path: secret_envs.Signed, init_args: {arguments}}}]"
    start = (
        f"run --env {SERVICE} {flag(KWARGS)} --data.wrappers '{wrappers}' {SMALL} "
        f"--data.eval_env_kwargs '{{api_key: {MARK}e, fee: 1}}'"
    )
    cli(f"{start} --print_config")
    cli(f"{start} --steps 128 --out whole")
    cli(f"{start} --steps 64 --out parts")
    assert "api_key" in cli(f"run --resume parts {flag({'fee': 1})}", 2).err
    assert "not exact" not in answer(cli, "run --resume parts --steps 128").err
    assert_same_result("whole", "parts")
    answer(cli, "evaluate parts --episodes 1")
    answer(cli, "run --config parts/config.yaml --steps 64 --out again")
    answer(cli, f"run --init-from parts {SMALL} --steps 64 --out tuned")
    for run in ("parts", "again", "tuned"):
        assert checkpoint(run)["env"] == checkpoint("whole")["env"]
        assert checkpoint(run)["env"]["kwargs"]["sign"] == -1
    assert not leaks()


@pytest.mark.slow
@pytest.mark.parametrize(
    "env, kwargs, model",
    [
        ("secret_envs:Registered-v0", None, TINY_SAC),
        ("secret_envs:services", {"api_key": KEY}, {"epochs": 1}),
        ("secret_envs:Licensed", {"license_key": KEY}, {"epochs": 1}),
    ],
)
def test_saved_environments_hold_no_secret_and_resume_exactly(env, kwargs, model):
    options = {"env_kwargs": kwargs, "data": TINY, "model": model | {"lr_schedule": "constant"}}
    train(env, 128, out="whole", **options)
    train(env, 64, out="parts", **options)
    lit_dppo.train(resume="parts", steps=128, env_kwargs=kwargs)
    assert_same_result("whole", "parts")
    assert not leaks()


@pytest.mark.parametrize("make", [secret_envs.FromVariable, secret_envs.Guessing])
def test_a_restored_environment_keeps_its_own_secret_but_takes_a_games_answer(make, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", f"{MARK}old")
    first = make()
    saved = EnvState(first).save()
    monkeypatch.setenv("SERVICE_TOKEN", f"{MARK}new")
    second = make()
    EnvState(second).restore(saved)
    assert MARK.encode() not in zlib.decompress(saved)
    if make is secret_envs.Guessing:
        assert second.secret == first.secret
    else:
        assert second.accessToken == f"{MARK}new"


@pytest.mark.slow
def test_secrets_of_a_model_a_callback_and_a_logger(cli):
    cli(
        f"fit --env field_envs:Track-v0 {SMALL} --steps 64 --out run "
        f"--model secret_envs.ReportingPPO --model.client_secret {MARK}m "
        f"--model.encoder secret_envs.Pretrained --model.encoder_kwargs.hf_token {MARK}h "
        f"--trainer.callbacks+=secret_envs.Notifier --trainer.callbacks.token {MARK}c "
        "--trainer.logger secret_envs.Dashboard --trainer.logger.save_dir csv "
        f"--trainer.logger.api_key {MARK}l"
    )
    answer(cli, "run --resume run --steps 128")
    assert checkpoint("run")["progress"]["env_steps"] == 128
    assert lit_dppo.load("run").act([0.5]).shape == (1,)
    secret_envs.ReportingPPO.load_from_checkpoint("run/checkpoints/last.ckpt")
    assert list(Path("csv").rglob("hparams.yaml")) and not leaks()


@pytest.mark.slow
def test_a_trainer_of_your_own():
    def fit(epochs, path=None, **data):
        trainer = Trainer(max_epochs=epochs, logger=CSVLogger("."), enable_progress_bar=False)
        data = lit_dppo.RolloutData(SERVICE, workers=0, **TINY, **data)
        trainer.fit(lit_dppo.PPO(epochs=1), datamodule=data, ckpt_path=path)
        return trainer.checkpoint_callback.best_model_path

    path = fit(1, env_kwargs={"api_key": KEY, "sign": -1})
    with pytest.raises(ValueError, match="api_key"):
        fit(2, path)
    resumed = torch.load(fit(2, path, env_kwargs={"api_key": KEY}))
    assert resumed["env"]["kwargs"] == {"api_key": PLACEHOLDER, "sign": -1}
    assert not leaks()


@pytest.mark.slow
def test_a_sweep_asks_when_it_goes_on(cli):
    sweep = (
        f"sweep --env {SERVICE} {SMALL} --steps 64 --search data.env_kwargs.fee=0.1:1 --out 'a b'"
    )
    advice = cli(f"{sweep} {flag(KWARGS)} --trials 1").out.partition("Train it with: ")[2]
    assert shlex.split(advice) == ["lit-dppo", "run", "--config", "a b/best.yaml"]
    assert "Trial 1: -" in answer(cli, f"{sweep} --trials 2").out
    assert checkpoint("a b/trial_1/seed_0")["env"]["kwargs"]["sign"] == -1
    searched = f"--search 'data.env_kwargs.api_key=[{KEY}]'"
    assert "holds a secret" in cli(f"{sweep} {flag(KWARGS)} {searched}", 2).err
    assert not leaks()


@pytest.mark.slow
def test_an_older_run_works_and_its_secret_is_not_repeated(cli, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr("lit_dppo.redaction.is_secret_name", lambda name: False)
        kwargs = {"license_key": KEY}
        train("secret_envs:Licensed", 64, env_kwargs=kwargs, data=TINY, out="old")
    assert {"config.yaml", "last.ckpt", "resume-1.pkl"} <= {Path(f).name for f in leaks("old")}
    cli("evaluate old --episodes 1")
    assert "not exact" not in cli("run --resume old --steps 128 --out new/run").err
    cli("run --resume old --steps 128 --data.eval_env_kwargs '{max_episode_steps: 9}'")
    assert not [name for name in leaks("old") if name.endswith(".ckpt")]
    cli("export old --to new/policy.pt2")
    cli("plot old new --to new/curves.svg")
    assert not leaks("new")


@pytest.mark.long
def test_workers_and_other_ranks_get_the_value():
    train(SERVICE, 128, env_kwargs=KWARGS, data=TINY, workers=2, devices=2, eval_every=64)
    assert not leaks()


@pytest.mark.parametrize(
    "line",
    [
        f"check --env secret_envs:Refusing-v0 {flag({'api_key': KEY})}",
        f"run --env secret_envs:Refusing-v0 {flag({'api_key': KEY})}",
        f"run --env {SERVICE} {flag({'api_key': KEY, 'typo': 1})}",
        f"run --env-kwargs '{{api_key:{MARK}a}}'",
        f'run --env-kwargs \'{{"password": "{MARK}b}}\'',
        f"run --data.wrappers '[{{token: {MARK}c}}]'",
        f"run --api_key {MARK}d",
        f"run --model.password '*{MARK}e'",
        f"run --trainer.logger.api_key {MARK}f --env {SERVICE}",
    ],
)
def test_errors_repeat_no_secret(cli, line):
    cli(line, 2)


def test_a_traceback_repeats_no_secret():
    with pytest.raises(TypeError, match=MARK):  # Gymnasium lists the kwargs
        gym.make("Service-v0", api_key=KEY, typo=1)
    with pytest.raises(ValueError, match="typo") as refusal:
        train(SERVICE, 64, env_kwargs={"api_key": KEY, "typo": 1})
    assert MARK not in "".join(traceback.format_exception(refusal.value))
