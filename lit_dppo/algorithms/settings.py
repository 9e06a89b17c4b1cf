"""The `model` settings that every algorithm has."""

from lit_dppo import settings as rules
from lit_dppo.networks.layers import ACTIVATIONS
from lit_dppo.settings import FLAG, NOT_NEGATIVE, BaseSettings, Rule, Setting, list_of, one_of

_KEYS = list_of(rules.TEXT, shortest=1).or_null()
# A part of a Tuple is named by its index, which YAML reads as a number.
_PART = Rule[str](str | int, "a name", lambda value: isinstance(value, str | int), str)


class ModelSettings(BaseSettings):
    """Each algorithm adds its own, and may give these other defaults."""

    section = "model"

    hidden_sizes = Setting(
        list_of(rules.whole(1, 16_384)),
        (64, 64),
        "Widths of the dense layers, in the actor and in the critic.",
        fixed=True,
    )
    activation = Setting(one_of(*ACTIVATIONS), "tanh", "Follows each dense layer.", fixed=True)
    layer_norm = Setting(
        FLAG, False, "Normalise each dense layer's outputs before the activation.", fixed=True
    )
    encoder = Setting(
        rules.name_or(type).or_null(),
        None,
        "What comes before the dense layers: `conv1d`, or an `nn.Module` class (or "
        "`module.Class`). It is given the flat observation's size, if it takes an argument. "
        "With null, pictures get a convolutional one.",
        fixed=True,
    )
    encoder_kwargs = Setting(
        rules.MAPPING.or_null(), None, "Further arguments of that class.", fixed=True
    )
    actor_keys = Setting(
        _KEYS,
        None,
        "The keys of a Dict observation that the actor reads. Null is all but the privileged "
        "ones, or the `policy` group of a batched simulator or a MujocoTask, and its pictures.",
        fixed=True,
    )
    critic_keys = Setting(
        _KEYS, None, "The same for the critic, and its `critic` group.", fixed=True
    )
    picture_keys = Setting(
        list_of(_PART).or_null(),
        None,
        "The observations that are pictures: keys of a Dict (nested ones as `a/b`), or "
        "`observation` for a lone Box. `[]` is none. Null decides by shape, bounds and name.",
    )
    gamma = Setting(rules.FRACTION, 0.99, "The discount factor.")
    lr = Setting(NOT_NEGATIVE, 1e-3, "The learning rate.")
    critic_lr = Setting(NOT_NEGATIVE.or_null(), None, "The critic's learning rate, if it differs.")
    lr_schedule = Setting(
        one_of("linear", "constant"), "linear", "`linear` falls to zero over the run."
    )
    optimizer = Setting(
        one_of("adam", "amsgrad", "rmsprop", "soap", "one_sided_soap"),
        "adam",
        "`soap` learns more from each sample, and takes longer per update. `one_sided_soap` lies "
        "between it and `adam`.",
        fixed=True,
    )
    max_grad_norm = Setting(
        rules.POSITIVE.or_null(),
        1.0,
        "The actor's and the critic's gradients are each clipped to this norm.",
    )
    cloning_weight = Setting(
        NOT_NEGATIVE,
        0.1,
        "With `data.demos`, the weight of a loss that clones them. It fades to zero over the run.",
    )
    compile = Setting(
        FLAG, False, "Pass the dense layers through `torch.compile`. It needs a C++ compiler."
    )
