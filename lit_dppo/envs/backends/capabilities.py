"""What each back end can do. Other code asks these attributes, and compares no names."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Capabilities:
    """The defaults describe a back end that steps in a worker, and resets a copy when told to.

    Attributes:
        resets_single_copies: An episode can be cut short in one copy while the others go on.
        runs_in_learner: It steps in the learner's process, so it has no workers.
        spends_steps_on_resets: A rollout may hold fewer transitions than steps.
        may_share_state: Its copies are separate Python objects, which may disturb each other.
        builds_batches: The environment is written as a batch, so a single copy is a batch of one,
            with a model of its own.
    """

    resets_single_copies: bool = True
    runs_in_learner: bool = False
    spends_steps_on_resets: bool = False
    may_share_state: bool = False
    builds_batches: bool = False


CAPABILITIES = {
    "gymnasium": Capabilities(may_share_state=True),
    "mujoco": Capabilities(builds_batches=True),
    "envpool": Capabilities(),
    "vector": Capabilities(
        resets_single_copies=False, spends_steps_on_resets=True, builds_batches=True
    ),
    "tensor": Capabilities(resets_single_copies=False, runs_in_learner=True, builds_batches=True),
}
