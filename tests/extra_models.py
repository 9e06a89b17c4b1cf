"""A user's own encoder and models."""

import atexit
import os
import time

import torch
from torch import nn

import lit_dppo


class Encoder(nn.Module):
    def __init__(self, size, width=8):
        super().__init__()
        self.layer = nn.Linear(size, width)

    def forward(self, observations):
        return torch.sin(self.layer(observations))


class PulledPPO(lit_dppo.PPO):
    """Adds a pull of the mean action toward `goal`."""

    def __init__(self, goal: float = 0.0, **kwargs):
        super().__init__(**kwargs)
        self.goal = goal

    def loss(self, batch):
        means, _ = self.network(batch.observations)
        pull = batch.mean((means - self.goal).square().sum(-1))
        self.record(pull=pull)
        return super().loss(batch) + 100 * pull


class ConstrainedTD3(lit_dppo.TD3):
    """Only the actor's turns use its multiplier."""

    def configure_model(self):
        self.multiplier = nn.Parameter(torch.ones(()))

    def actor_loss(self, batch):
        return super().actor_loss(batch) + batch.mean(self.multiplier * batch.actions[:, 0] ** 2)

    def extra_rewards(self, transitions):
        return -transitions.actions[:, 0].abs()


class WarmPPO(lit_dppo.PPO):
    def __init__(self, tau: float = 2.0, **kwargs):
        super().__init__(**kwargs)


class Dumper(lit_dppo.RunCallback):
    """Leaves each rank's final state in the current folder."""

    def on_iteration_end(self, run):
        state = {"weights": run.agent.state_dict(), "filter": run.filter.to_plain()}
        torch.save(state | {"updates": run.progress.updates}, f"rank{run.ranks.rank}.pt")


class Interrupter(lit_dppo.RunCallback):
    """Signals its own process, so that it stops after the iteration that STOP_AT names."""

    def on_iteration_end(self, run):
        if run.progress.iteration + 1 == int(os.environ.get("STOP_AT", 0)):
            os.kill(os.getpid(), int(os.environ["STOP_WITH"]))


class Residual(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.first, self.second = nn.Linear(inputs, width), nn.Linear(width, width)

    def forward(self, observations):
        features = self.first(observations)
        return features + self.second(torch.sin(features))


class WithResidualActor:
    def configure_model(self):
        actor = self.network.actor
        actor.trunk = Residual(self.architecture.observations.size, actor.feature_size)


class ResidualPPO(WithResidualActor, lit_dppo.PPO):
    pass


class ResidualTD3(WithResidualActor, lit_dppo.TD3):
    pass


class DivergingPPO(lit_dppo.PPO):
    def loss(self, batch):
        return super().loss(batch) * (torch.nan if self.run.progress.iteration == 2 else 1)


class WatchedPPO(lit_dppo.PPO):
    """Keeps every batch, with its ratios."""

    seen = []

    def policy_loss(self, log_probs, batch):
        self.seen.append((batch, (log_probs - batch.log_probs).detach().exp()))
        return super().policy_loss(log_probs, batch)


class UnlikeRanksPPO(lit_dppo.PPO):
    """Its ranks take slightly different steps, as different processors would."""

    def on_train_batch_end(self, *_):
        with torch.no_grad():
            self.network.actor.head.bias += 1e-6 * self.run.ranks.rank


class FailingPPO(lit_dppo.PPO):
    """Its first rank raises in the third iteration, while the others wait for its gradients."""

    def loss(self, batch):
        if self.run.ranks.rank == 0 and self.run.progress.iteration == 2:
            raise ArithmeticError("a planted fault")
        return super().loss(batch)


class NcclLikePPO(FailingPPO):
    """Closing the process group waits for ever, as NCCL's does without the other ranks."""

    def configure_model(self):
        torch.distributed.destroy_process_group = lambda: time.sleep(3600)
        atexit.register(time.sleep, 3600)


class Whereabouts(lit_dppo.RunCallback):
    """Leaves each rank's place, as Lightning has it, and its count of workers."""

    def on_run_start(self, run):
        driver = run.agent._fabric or run.agent.trainer
        place = [driver.local_rank, driver.node_rank, len(run._rollouts.collector.pool.jobs)]
        torch.save(place, f"place{run.ranks.rank}.pt")
