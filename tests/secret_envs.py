"""Environments, wrappers and models that need a secret. Every value here is made up."""

import os
import types

import gymnasium as gym
import numpy as np
from field_envs import Mirror
from lightning.pytorch.loggers import CSVLogger
from own_tasks import Slider
from torch import nn

import lit_dppo

MARK = "made-up-"  # begins every secret, and must be in no file


def require(value):
    if not str(value).startswith(MARK):
        raise PermissionError(f"access denied to {value}")


class Service(Mirror):
    """Keeps its secrets as clients do, and checks them in every step."""

    def __init__(self, api_key, server=None, sign=1.0, fee=0.0, max_tokens=4096):
        super().__init__(sign, fee)
        self.key = api_key
        self.client = types.SimpleNamespace(header=f"Key {api_key}".encode(), server=server)

    def pay(self, action):
        require(self.key)
        assert self.client.header == f"Key {self.key}".encode()
        if server := self.client.server:
            require(server["password"])
            assert server["port"] == 80
        return super().pay(action)


class Refusing(Mirror):
    def __init__(self, api_key):
        raise TypeError(f"{api_key} has expired")


class FromVariable(Mirror):
    def __init__(self):
        super().__init__()
        self.accessToken = os.environ["SERVICE_TOKEN"]


class Guessing(Mirror):
    """Its `secret` is state: a word that differs in each copy."""

    def __init__(self):
        super().__init__()
        self.secret = "".join(np.random.default_rng().choice(list("abcdefgh"), 9))


class Signed(gym.Wrapper):
    def __init__(self, env, token, shape=()):
        super().__init__(env)
        require(token)
        assert isinstance(shape, tuple)
        self.signature = token


class Licensed(Slider):
    def __init__(self, license_key, **options):
        super().__init__(**options)
        self.usage = {"owner": license_key, "steps": 0}

    def reward_terms(self):
        require(self.usage["owner"])
        self.usage["steps"] += 1
        return super().reward_terms()

    def export_metadata(self):
        return {"owner": self.usage["owner"], "rate": 50}


def services(num_envs, api_key):
    return gym.vector.SyncVectorEnv([lambda: Service(api_key)] * num_envs)


class Pretrained(nn.Linear):
    def __init__(self, size, hf_token):
        super().__init__(size, 4)
        assert hf_token == "" or hf_token.startswith(MARK)


class ReportingPPO(lit_dppo.PPO):
    def __init__(self, client_secret: str, **kwargs):
        super().__init__(**kwargs)
        self.save_hyperparameters()

    def configure_model(self):
        self.network.actor.head = nn.Sequential(self.network.actor.head)

    def on_train_start(self):
        require(self.settings.client_secret)


class Notifier(lit_dppo.RunCallback):
    def __init__(self, token: str):
        require(token)


class Dashboard(CSVLogger):
    def __init__(self, save_dir: str, api_key: str):
        super().__init__(save_dir)
        require(api_key)


gym.register("Service-v0", Service)
gym.register("Refusing-v0", Refusing)
gym.register("Registered-v0", Service, kwargs={"api_key": f"{MARK}registered"})
