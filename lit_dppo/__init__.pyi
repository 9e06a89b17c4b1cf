# The public interface. Type checkers read this file, and so does `__init__.py` as it is imported.
from .algorithms.a2c import A2C as A2C
from .algorithms.ddpg import DDPG as DDPG
from .algorithms.ddpg import TD3 as TD3
from .algorithms.ppo import PPO as PPO
from .algorithms.sac import SAC as SAC
from .api import evaluate as evaluate
from .api import train as train
from .callbacks.evaluation import Evaluation as Evaluation
from .callbacks.freeze import FilterFreeze as FilterFreeze
from .callbacks.gate import EvaluationGate as EvaluationGate
from .callbacks.histograms import WeightHistograms as WeightHistograms
from .deploy.policy import Policy as Policy
from .deploy.policy import load as load
from .envs.gaps import Gap as Gap
from .envs.gaps import GapFigure as GapFigure
from .envs.limit_actions import LimitActions as LimitActions
from .runtime.drivers.datamodule import RolloutData as RolloutData
from .runtime.run import Run as Run
from .runtime.run import RunCallback as RunCallback
from .tasks.task import MujocoTask as MujocoTask

__version__: str
