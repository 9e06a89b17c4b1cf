"""A user's own encoder and models."""

import os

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


class Dumping:
    """Leaves each rank's final state in the current folder."""

    def dump(self):
        run = self.run
        state = {"weights": self.state_dict(), "filter": run.collector.filter.to_plain()}
        torch.save(state | {"updates": run.progress.updates}, f"rank{run.ranks.rank}.pt")

    def adapt(self, metrics):
        super().adapt(metrics)
        self.dump()


class DumpingPPO(Dumping, lit_dppo.PPO):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class DumpingTD3(Dumping, lit_dppo.TD3):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class LopsidedKL(DumpingPPO):
    """Only the second rank's own KL is beyond any target, from each iteration's third update."""

    seen = 0

    def policy_loss(self, log_probs, batch):
        self.seen += 1
        if self.run.ranks.rank == 1 and self.seen >= 3:
            batch.log_probs = batch.log_probs - 1
        return super().policy_loss(log_probs, batch)

    def adapt(self, metrics):
        self.seen = 0
        super().adapt(metrics)


class Interrupting:
    """Signals its own process in the iteration that the variable STOP_AT names."""

    def adapt(self, metrics):
        super().adapt(metrics)
        if self.run.progress.iteration + 2 == int(os.environ.get("STOP_AT", 0)):
            os.kill(os.getpid(), int(os.environ["STOP_WITH"]))


class InterruptedPPO(Interrupting, lit_dppo.PPO):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class InterruptedA2C(Interrupting, lit_dppo.A2C):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class InterruptedTD3(Interrupting, lit_dppo.TD3):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


class DivergingPPO(lit_dppo.PPO):
    def loss(self, batch):
        return super().loss(batch) * (torch.nan if self.run.progress.iteration == 2 else 1)


class WatchedPPO(lit_dppo.PPO):
    """Keeps every batch, with its ratios."""

    seen = []

    def policy_loss(self, log_probs, batch):
        self.seen.append((batch, (log_probs - batch.log_probs).detach().exp()))
        return super().policy_loss(log_probs, batch)


class UnlikeRanksPPO(DumpingPPO):
    """Its ranks take slightly different steps, as different processors would."""

    def on_train_batch_end(self, *_):
        with torch.no_grad():
            self.network.actor.head.bias += 1e-6 * self.run.ranks.rank
