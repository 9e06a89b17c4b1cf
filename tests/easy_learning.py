"""Settings under which a task that pays at once for each action is learnt in about a second."""

from helpers import train

STEPS = 3200
DATA = {"num_envs": 8, "rollout_steps": 20, "overlap": False}
MODEL = {"hidden_sizes": [16], "lr": 0.02, "gamma": 0.1, "minibatch_size": 80, "epochs": 5}


def learn(env, steps=STEPS, data=None, **options):
    return train(env, steps, data=DATA | (data or {}), model=MODEL, **options)
