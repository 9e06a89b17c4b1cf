"""Mixed precision, on the CPU and on a GPU."""

import torch
from helpers import TINY, TINY_TD3, assert_same_result, checkpoint, train

import lit_dppo

MODELS = {
    "gaussian": {"output_gain": 1.0},
    "beta": {"output_gain": 1.0, "distribution": "beta"},
    "recurrent": {"output_gain": 1.0, "recurrent": True, "shared_trunk": True},
    "td3": TINY_TD3 | {"class_path": "TD3"},
    "sac": TINY_TD3 | {"class_path": "SAC"},
}


class Witness(lit_dppo.RunCallback):
    """Leaves the dtypes that each rank's updates computed in, and each iteration's first ratios."""

    def on_run_start(self, run):
        self.seen = {"ratios": []}
        self._is_first = True
        agent = run.agent
        actor = agent.network.actor
        loss = agent.loss
        # Not the block around it: CUDA's autocast runs a layer norm in float32.
        linear = next(m for m in actor.trunk.dense.modules() if isinstance(m, torch.nn.Linear))

        def note(name):
            return lambda _, inputs, output: self.seen.setdefault(name, set()).add(output.dtype)

        def watched_loss(batch):
            if self._is_first and hasattr(batch, "log_probs"):
                outputs, _ = agent.network(batch.observations, batch.state, batch.starts)
                now = actor.distribution.log_prob(outputs, batch.actions)
                self.seen["ratios"].append((now - batch.log_probs).exp().detach().cpu().flatten())
            self._is_first = False
            hooks = [
                linear.register_forward_hook(note("dense")),
                actor.head.register_forward_hook(note("head")),
            ]
            result = loss(batch)
            for hook in hooks:
                hook.remove()
            return result

        agent.loss = watched_loss

    def on_iteration_end(self, run):
        self._is_first = True
        torch.save(self.seen, f"witness{run.ranks.rank}.pt")


def assert_computed_in_bf16(rank=0):
    seen = torch.load(f"witness{rank}.pt", weights_only=False)
    assert (seen["dense"], seen["head"]) == ({torch.bfloat16}, {torch.float32})
    for ratios in seen["ratios"]:
        assert 0 < (ratios - 1).abs().max() < 0.1 and abs(ratios.mean() - 1) < 0.01
    return seen


def check_mixed_precision(model, trainer, tolerance=0.0):
    runs = []
    for driver in ("run", "fit"):
        settings = trainer | {"precision": "bf16-mixed", "callbacks": [Witness()]}
        data = TINY | {"overlap": False}  # so that only rounding moves the first ratios
        options = {"model": MODELS[model], "data": data, "trainer": settings, "driver": driver}
        runs.append(train("extra_envs:Drifting-v0", 128, **options))
        assert len(assert_computed_in_bf16()["ratios"]) == (0 if model in ("td3", "sac") else 2)
    assert_same_result(*runs, tolerance)
    assert {w.dtype for w in checkpoint(runs[0])["state_dict"].values()} == {torch.float32}
