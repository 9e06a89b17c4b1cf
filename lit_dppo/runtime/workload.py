"""Sizes up a run, for the choice of devices and threads."""

from lit_dppo.distributed.hardware import Workload
from lit_dppo.networks.actor import Trunk
from lit_dppo.networks.encoders import convolved_products
from lit_dppo.runtime.run import Run


def workload_of(run: Run) -> Workload:
    """From its networks, its minibatches and its simulator."""
    rollout = run.data["num_envs"] * run.data["rollout_steps"]
    minibatch = run.agent.settings.get("minibatch_size") or rollout
    products = sum(p.numel() for p in run.agent.parameters() if p.requires_grad)
    for trunk in run.agent.modules():
        if isinstance(trunk, Trunk) and trunk.encoder is not None:
            products += convolved_products(trunk.encoder, trunk.input_size)
    simulator = run.env.simulator
    simulates_on_gpu = simulator is not None and simulator.device.type == "cuda"
    gpu = simulator.device.index if simulator and simulates_on_gpu else None
    return Workload(minibatch * products, simulates_on_gpu, bool(run.data.overlap), gpu)
