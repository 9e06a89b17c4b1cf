"""Takes the secrets out of a checkpoint's settings."""

from lit_dppo.checkpoint.format import Checkpoint
from lit_dppo.redaction import redact, secrets_in, without

_SETTINGS = ("hyper_parameters", "datamodule_hyper_parameters", "env", "data", "config")
_ARGUMENTS = ("builder", "encoder_kwargs")  # in the architecture


def without_secrets(checkpoint: Checkpoint) -> Checkpoint:
    """A shallow copy, with the placeholder for each secret."""
    architecture = checkpoint["architecture"]
    arguments = {key: redact(architecture[key]) for key in _ARGUMENTS if key in architecture}
    own = set(secrets_in(checkpoint["env"]).values())
    return checkpoint | {
        **{key: redact(checkpoint[key]) for key in _SETTINGS if key in checkpoint},
        "architecture": architecture | arguments,
        "env_metadata": redact(without(checkpoint.get("env_metadata", {}), own)),
    }
