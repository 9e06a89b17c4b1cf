"""The settings of the replay, and of the minibatches that are drawn from it."""

from lit_dppo.settings import AUTO, FLAG, FRACTION, POSITIVE, BaseSettings, Setting, number, whole


class ReplaySettings(BaseSettings):
    """An off-policy algorithm's settings inherit these."""

    minibatch_size = Setting(whole(1), 256, "Transitions in one update, over all ranks.")
    replay_size = Setting(whole(1), 1_000_000, "Transitions kept.")
    save_replay = Setting(FLAG, True, "Save them with each checkpoint, so that a resume is exact.")
    warmup_steps = Setting(whole(0), 1000, "Steps of random actions before learning starts.")
    updates_per_step = Setting(POSITIVE, 1.0, "Updates per environment step.")
    n_step = Setting(whole(1, 1000), 1, "Rewards summed before bootstrapping.")
    priority_alpha = Setting(
        FRACTION, 0.0, "How strongly TD errors steer sampling. With 0 it is uniform."
    )
    priority_beta = Setting(
        FRACTION, 0.4, "The first exponent of the importance weights. It rises to 1."
    )
    hindsight = Setting(
        FRACTION.or_auto(),
        AUTO,
        "The share of a minibatch whose goals are relabelled with ones achieved later. `auto` is "
        "0.8 where the environment has `achieved_goal`, `desired_goal` and `compute_reward`, and "
        "else 0.",
    )
    demo_share = Setting(
        number("a number between 0 and 1", lambda value: 0 < value < 1),
        0.5,
        "With `data.demos`, the share of each minibatch that comes from them.",
    )
