"""Watch a policy in a window, or record a video of it."""

import argparse
from typing import TYPE_CHECKING

from lit_dppo.cli.evaluate import add_episode_flags, trial_of
from lit_dppo.cli.flags import RUN_HELP, Parser
from lit_dppo.errors import UsageError, tell
from lit_dppo.paths import user_path

if TYPE_CHECKING:
    from lit_dppo.analysis.scoring import Trial

_FRAMES_PER_SECOND = {".mp4": 30, ".gif": 15}


def main(arguments: list[str]) -> None:
    """Plays the episodes in a window, or into the file of `--video`."""
    parser = Parser("play", __doc__)
    parser.add_argument("run", metavar="RUN", help=RUN_HELP)
    add_episode_flags(parser, episodes=1)
    parser.add_argument(
        "--video",
        type=user_path,
        metavar="FILE",
        help="Record an .mp4 or a .gif, and open no window. This needs no display.",
    )
    options = parser.parse(arguments)
    if options.video and options.video.suffix.lower() not in _FRAMES_PER_SECOND:
        raise UsageError(f"cannot tell the format of {options.video}: end it in .mp4 or .gif")

    with trial_of(options) as trial:
        _play(options, trial)


def _play(options: argparse.Namespace, trial: "Trial") -> None:
    from lit_dppo.deploy import video
    from lit_dppo.deploy.policy import Policy
    from lit_dppo.envs.rendering import has_display
    from lit_dppo.rollout.messages import ENDLESS_EPISODE_STEPS

    target = options.video and options.video.absolute()  # the environment may change directory
    render_mode = "human" if has_display() else None
    model, time_limit = trial.open(options.run, "rgb_array" if options.video else render_mode)
    simulator = trial.simulator_of(model)
    tell(f"Using {model.path}")
    max_steps = options.max_steps or max(time_limit or 0, ENDLESS_EPISODE_STEPS)
    seeds = trial.seeds
    if options.video:
        fps = _FRAMES_PER_SECOND[options.video.suffix.lower()]
        with video.filming(model.env, simulator=simulator) as copy:
            video.write_video(video.film(copy, Policy(model), seeds, max_steps, fps, True), target)
        print(f"Wrote {options.video}")
        return
    if not has_display():
        raise UsageError("there is no display to open a window on. Record with --video FILE.mp4")
    with video.watching(model.env, "human", simulator=simulator) as copy:
        for _ in video.perform(copy, Policy(model), seeds, max_steps, report=True):
            pass
