import numpy as np
import pytest
from helpers import TINY, checkpoint, train
from robots import SMALL, robot

import lit_dppo
from lit_dppo.tasks import Biped, Quadruped


class Rewarded(Quadruped):
    def reward_terms(self):
        return super().reward_terms() | {"left": self.velocity[:, 1]}


def trained(env="Quadruped-v0", model=(), **options):
    return train(env, 128, data=TINY, model=SMALL | dict(model), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [{}, {"optimizer": "soap", "layer_norm": True, "hidden_sizes": [9, 6]}]
)
def test_trained_networks_give_mirrored_actions_and_equal_values(model):
    policy = lit_dppo.load(trained("Biped-v0", model))
    mirror = Biped()._mirror()
    random = np.random.default_rng(0)
    seen = {name: random.normal(size=len(r.order)) / 9 for name, r in mirror.observations.items()}
    image = {name: seen[name][r.order] * r.signs for name, r in mirror.observations.items()}
    action, mirrored = policy.act(seen), policy.act(image)
    assert np.abs(action - mirrored).max() > 0.05
    assert action[mirror.actions.order] * mirror.actions.signs == pytest.approx(mirrored, abs=1e-4)
    assert policy.value(seen) == pytest.approx(policy.value(image), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"env_kwargs": {"command": [0, 0, 1]}}, "no held command"),
        ({"env_kwargs": {"kp": {"front_left_knee": 9}}}, "sides are alike"),
        ({"env": "Pendulum-v1"}, "a legged task"),
        ({"model": {"recurrent": True}}, "without memory"),
    ],
)
def test_where_it_cannot_hold_auto_is_false_and_true_is_refused(options, words):
    assert checkpoint(trained(**options))["hyper_parameters"]["symmetry"] is False
    options = options | {"model": options.get("model", {}) | {"symmetry": True}}
    with pytest.raises(ValueError, match=f"model.symmetry needs.*{words}"):
        trained(**options)


def test_a_lopsided_robot_has_no_mirror():
    assert Quadruped(robot(('pos="0.215 0 0.025"', 'pos="0.2 0.5 0"')))._mirror() is None
    assert Quadruped(robot(('pos="0.16 0.055 0"', 'pos="0.16 0.08 0"')))._mirror() is None


@pytest.mark.slow
def test_a_users_reward_and_asymmetric_weights_are_not_assumed_to_be_symmetric():
    def is_on(run):
        return checkpoint(run)["hyper_parameters"]["symmetry"]

    own = trained(Rewarded)
    assert not is_on(own) and is_on(trained(Rewarded, {"symmetry": True}))
    assert not is_on(trained(init_from=own))
    assert is_on(trained(init_from=trained()))
