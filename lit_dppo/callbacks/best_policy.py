"""Decides which policy `best.ckpt` holds: the latest that is not shown to be worse than another.

The highest of many evaluations is partly luck, so it does not keep later policies out. It waits in
`peak.ckpt`, and when the run ends, it is compared with them on fresh episodes.
"""

import dataclasses

from lit_dppo.callbacks.comparison import chance_of, leads
from lit_dppo.deploy.model import snapshot_of
from lit_dppo.digits import three_digits
from lit_dppo.envs.seeds import Stream, derive_seed
from lit_dppo.errors import tell
from lit_dppo.rollout.messages import Episode, Snapshot, mean_score
from lit_dppo.runtime.kept_checkpoints import copy_checkpoint, read_kept
from lit_dppo.runtime.run import Run

_RISK_DURING_RUN = 0.05  # of passing over a policy that is as good as the peak
_RISK_OF_EACH_LOOK = 0.005  # at the end, of preferring an earlier policy that is no better
_LOOKS = (10, 20, 40, 80)  # episodes of each policy, after which the comparison may end
_SHARE_OF_STEPS = 0.1  # of the run's: with this many played, only a second look is still taken


@dataclasses.dataclass
class _Contender:
    """A policy, and the fresh episodes that it has played."""

    snapshot: Snapshot
    env_steps: int
    episodes: list[Episode] = dataclasses.field(default_factory=list)

    @classmethod
    def current(cls, run: Run) -> "_Contender":
        """The policy as it is now."""
        return cls(run.snapshot(), run.progress.env_steps)

    @classmethod
    def read(cls, run: Run, name: str) -> "_Contender | None":
        """The policy of that file, on every rank."""
        checkpoint = read_kept(run, name)
        if checkpoint is None:
            return run.ranks.first(None)
        return run.ranks.first(cls(snapshot_of(checkpoint), checkpoint["progress"]["env_steps"]))

    def play_up_to(self, run: Run, count: int) -> bool:
        """Whether it then has that many episodes. Those of a crashed worker are missing."""
        if seeds := _fresh_seeds(run, count)[len(self.episodes) :]:
            episodes = run.play(seeds, self.snapshot)
            if len(episodes) < len(seeds):
                return False
            self.episodes += episodes
        return True


class BestPolicy:
    """Every rank must make the same calls. `seeds` are those of each periodic evaluation."""

    def __init__(self, run: Run, seeds: list[int]) -> None:
        self._run = run
        self._seeds = seeds
        # The files decide: they may be newer than the checkpoint that was resumed, or be absent.
        self._best = _Contender.read(run, "best") if run.resumed else None
        self._peak = _Contender.read(run, "peak") if self._best else None  # unless it is the best
        self._peak_episodes: list[Episode] = []
        if self._best:
            run.kept.add("best")
        if self._peak:
            run.kept.add("peak")

    @property
    def is_empty(self) -> bool:
        """Whether no policy has been kept yet."""
        return self._best is None

    def offer(self, episodes: list[Episode]) -> bool:
        """Takes an evaluation of the current policy. Gives whether it is the highest so far."""
        run = self._run
        if any(episode.unstable for episode in episodes):  # they may flatter it
            return False
        if self._best and not self._peak_episodes:  # after a resume
            self._peak_episodes = run.play(self._seeds, (self._peak or self._best).snapshot)
            if run.status == "interrupted":
                return False
        has_rival = len(self._peak_episodes) == len(episodes)
        if not has_rival or (behind := leads(self._peak_episodes, episodes)).mean() <= 0:
            self._peak_episodes = episodes
            self._save_current()
            self._drop_peak()
            return True
        if (behind > 0).all() or chance_of(behind) < _RISK_DURING_RUN:
            return False
        if self._peak is None:
            self._peak = self._best
            if run.is_first_rank:
                copy_checkpoint(run.checkpoint_path("best"), run.checkpoint_path("peak"))
        self._save_current()
        return False

    def settle(self, count: int, is_only_evaluation: bool) -> None:
        """Makes the winner `best.ckpt`, and gives the run at least `count` episodes of its policy.

        A run's only evaluation has chosen nothing, so its episodes are as good as fresh ones.
        """
        run = self._run
        last = _Contender.current(run)
        winner = last
        if not is_only_evaluation:
            for earlier in (self._best, self._peak):
                is_rival = earlier and earlier.env_steps != last.env_steps
                if earlier and is_rival and self._beats(earlier, winner):
                    winner = earlier
            if run.status == "interrupted" or not winner.play_up_to(run, count):
                return
            self._crown(winner, last)

        solved = _Contender.read(run, "solved")
        if solved:
            if solved.play_up_to(run, count):
                self._report("solved", solved.episodes, _fresh_seeds(run, count))
        elif is_only_evaluation:
            self._report("best", self._peak_episodes, self._seeds)
        else:
            name = "best" if self._best else "last"
            self._report(name, winner.episodes, _fresh_seeds(run, len(winner.episodes)))

    def _beats(self, earlier: _Contender, later: _Contender) -> bool:
        """Both play the same episodes, until the earlier is shown to be better or is not ahead."""
        run = self._run
        for count in _LOOKS:
            run.handle_signals(run.ranks.gather(run.heard_signal))
            if run.status == "interrupted":
                return False
            if not (later.play_up_to(run, count) and earlier.play_up_to(run, count)):
                return False
            ahead = leads(earlier.episodes[:count], later.episodes[:count])
            is_steadier = _is_stable(earlier.episodes) and not _is_stable(later.episodes)
            if (is_steadier and ahead.mean() >= 0) or chance_of(ahead) < _RISK_OF_EACH_LOOK:
                return True
            steps = sum(episode.length for episode in earlier.episodes + later.episodes)
            is_costly = count > _LOOKS[0] and steps > _SHARE_OF_STEPS * run.progress.env_steps
            if ahead.mean() <= 0 or is_costly:
                return False
        return False

    def _crown(self, winner: _Contender, last: _Contender) -> None:
        run = self._run
        if winner is last and (self._best or _is_stable(last.episodes)):
            self._save_current()
        elif winner is not last and run.is_first_rank:
            if winner is self._peak:
                copy_checkpoint(run.checkpoint_path("peak"), run.checkpoint_path("best"))
            tell(_describe(winner, last))
        self._drop_peak()

    def _save_current(self) -> None:
        self._run.save("best")
        self._best = _Contender.current(self._run)

    def _drop_peak(self) -> None:
        self._peak = None
        if self._run.is_first_rank:
            self._run.checkpoint_path("peak").unlink(missing_ok=True)

    def _report(self, name: str, episodes: list[Episode], seeds: list[int]) -> None:
        self._run.final_checkpoint = name
        self._run.final_evaluation = episodes
        self._run.final_seeds = seeds


def _fresh_seeds(run: Run, count: int) -> list[int]:
    """They are new at each budget, as the winner of one comparison may enter the next."""
    position = Stream.COMPARISON, run.progress.env_steps
    return [derive_seed(run.data["seed"], *position, index) for index in range(count)]


def _is_stable(episodes: list[Episode]) -> bool:
    return not any(episode.unstable for episode in episodes)


def _describe(winner: _Contender, last: _Contender) -> str:
    count = min(len(winner.episodes), len(last.episodes))
    line = (
        f"best.ckpt is the policy of step {winner.env_steps:,}, which did better than the last one "
        f"on {count} fresh episodes"
    )
    ours = mean_score(winner.episodes[:count])
    theirs = mean_score(last.episodes[:count])
    if ours is None or theirs is None:
        return f"{line}."
    return f"{line}: {three_digits(ours)} against {three_digits(theirs)}."
