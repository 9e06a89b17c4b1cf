import pytest
import torch
from extra_models import WatchedPPO
from helpers import (
    TINY,
    TINY_TD3,
    assert_same_result,
    assert_same_weights,
    checkpoint,
    logged,
    summary,
    train,
)
from torch import tensor
from torch.testing import assert_close

import lit_dppo
from lit_dppo.algorithms import losses
from lit_dppo.errors import RunError, UsageError

ENV = "extra_envs:Drifting-v0"


def test_losses_by_hand():
    ratios, advantages = tensor([1.5, 0.5, 1.5, 0.5]), tensor([2.0, 2, -2, -2])
    assert_close(losses.clipped_policy_loss(ratios, advantages, 0.2), tensor([-2.4, -1, 3, 1.6]))
    moved = losses.clipped_policy_loss(ratios, advantages, 0.2, centres=ratios)
    assert_close(moved, -ratios * advantages)
    values, returns, old = tensor([1.0, -1]), tensor([2.0, 2]), torch.zeros(2)
    assert_close(losses.value_loss(values, returns, old, None), tensor([0.5, 4.5]))
    assert_close(losses.value_loss(values, returns, old, 0.5), tensor([1.125, 4.5]))
    assert_close(losses.bounds_loss(tensor([[0.9, -3.0, 1.5]])), tensor([4.25]))
    assert_close(losses.approximate_kl(tensor([1, torch.e])), tensor([0, torch.e - 2]))
    twins = [tensor([4.0, 1]), tensor([2.0, 3])]
    assert_close(losses.q_targets(tensor([1.0, 1]), tensor([0.5, 0]), twins), tensor([2.0, 1]))
    assert_close(losses.q_loss(torch.stack(twins), tensor([1.0, 1])), tensor([10.0, 4]))
    assert_close(losses.soft_actor_loss(twins, tensor([2.0, -2]), tensor(0.5)), tensor([-1.0, -2]))
    assert_close(losses.temperature_loss(tensor(3.0), tensor([2.0, -2]), -1), tensor([-3.0, 9]))


def adam_steps(run):
    """How many updates the actor and the critic have each taken."""
    optimizer = checkpoint(run)["optimizer_states"][0]
    return [
        int(optimizer["state"][group["params"][0]]["step"]) for group in optimizer["param_groups"]
    ]


def part(run, name):
    return {
        key: value for key, value in checkpoint(run)["state_dict"].items() if f".{name}." in key
    }


def test_actor_and_critic_have_their_own_update_counts_and_rates():
    plain = train(ENV, 64, data=TINY, model={"epochs": 2, "lr": 1e-3})
    longer = train(
        ENV, 64, data=TINY, model={"epochs": 2, "lr": 1e-3, "value_epochs": 7, "critic_lr": 0.1}
    )
    assert adam_steps(longer) == [2, 7]
    assert_same_weights(part(plain, "actor"), part(longer, "actor"))
    groups = checkpoint(longer)["optimizer_states"][0]["param_groups"]
    assert [group["lr"] for group in groups] == [1e-3, 0.1]


def test_target_kl_ends_the_iteration():
    assert adam_steps(train(ENV, 128, data=TINY, model={"epochs": 9, "target_kl": 1e-9})) == [2, 4]


@pytest.mark.slow
def test_schedules():
    linear = logged(train(ENV, 4096, model={"lr": 1e-3}), "train/lr")
    assert linear == pytest.approx({1024: 1e-3, 2048: 7.5e-4, 3072: 5e-4, 4096: 2.5e-4})
    model = {"lr": 1e-3, "lr_schedule": "constant", "adaptive_kl": 10}
    adaptive = logged(train(ENV, 3072, model=model), "train/lr")
    assert list(adaptive.values()) == pytest.approx([1e-3, 1.2e-3, 1.44e-3])


def test_gradients_are_clipped_per_group():
    run = train(ENV, 64, data=TINY, model={"epochs": 1, "max_grad_norm": 1e-3})
    optimizer = checkpoint(run)["optimizer_states"][0]
    for group in optimizer["param_groups"]:
        # After one step, Adam's first moment is a tenth of the gradient.
        moments = [optimizer["state"][index]["exp_avg"].flatten() for index in group["params"]]
        assert 10 * torch.cat(moments).norm().item() == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "moment"), [("amsgrad", "max_exp_avg_sq"), ("rmsprop", "square_avg")]
)
def test_a2c_takes_one_update_a_rollout_with_the_chosen_optimizer(name, moment):
    saved = checkpoint(train(ENV, 192, data=TINY, model={"class_path": "A2C", "optimizer": name}))
    assert saved["global_step"] == 3 and moment in saved["optimizer_states"][0]["state"][0]


@pytest.mark.parametrize("overlap", [False, True])
def test_td3_keeps_its_ratio_of_updates_and_delays_the_actor(overlap):
    model = TINY_TD3 | {"class_path": "TD3", "warmup_steps": 100, "updates_per_step": 0.3, "tau": 1}
    run = train(ENV, 640, data=TINY | {"overlap": overlap}, model=model | {"warmup_steps": 99})
    assert adam_steps(run) == [81, 162]
    followed = [list(part(run, name).values()) for name in ("actor", "target_actor")]
    assert_same_weights(*followed)


def test_a_loss_that_is_not_finite_stops_the_run_and_reaches_no_checkpoint():
    with pytest.raises(RunError, match=r"Drifting-v0 diverged at step 192: .* is nan"):
        train(ENV, 640, data=TINY, model="extra_models.DivergingPPO", out="run")
    assert summary("run")["status"] == "failed"
    assert all(torch.isfinite(weight).all() for weight in checkpoint("run")["state_dict"].values())


def test_the_reward_floor_moves_evenly_over_the_run():
    WatchedPPO.seen.clear()
    model = {"class_path": "extra_models.WatchedPPO", "gamma": 0, "normalize_values": False}
    floors = {"reward_min": 7, "final_reward_min": -5}  # every raw reward is 1
    train("probe_envs:Countdown-v0", 256, data=TINY | floors, model=model | {"epochs": 1})
    targets = [batch.returns.mean().item() for batch, _ in WatchedPPO.seen]
    assert targets == pytest.approx([7, 4, 1, 1])
    with pytest.raises(UsageError, match=r"final_reward_min needs a data\.reward_min"):
        train(ENV, 64, data={"final_reward_min": -5})


def test_an_idle_weights_momentum_is_zeroed_before_it_becomes_denormal():
    class Idle(lit_dppo.PPO):
        def loss(self, batch):
            return self.network.actor.head.bias.sum() * (1e-25 if self.global_step == 0 else 0)

    model = Idle(optimizer="adam", hidden_sizes=[], epochs=200)
    saved = checkpoint(train(ENV, 64, data=TINY, model=model))["optimizer_states"][0]
    [state] = saved["state"].values()
    assert state["step"] == 200 and not state["exp_avg"].any()  # it would be 1e-35


@pytest.mark.slow
def test_compiling_changes_nothing_that_is_learnt_or_saved():
    graphs = []
    adam = {"optimizer": "adam"}

    def backend(graph, _inputs):  # traces as usual, but needs no C++ compiler
        graphs.append(graph)
        return graph

    with torch.compiler.set_stance(force_backend=backend):
        compiled = train("Pendulum-v1", 128, data=TINY, model=adam | {"compile": True})
    assert graphs
    assert_same_result(compiled, train("Pendulum-v1", 128, data=TINY, model=adam), tolerance=1e-4)
