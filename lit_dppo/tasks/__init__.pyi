from .legged.biped import Biped as Biped
from .legged.quadruped import Quadruped as Quadruped
from .legged.task import LeggedTask as LeggedTask
from .lift import Lift as Lift

STOCK_TASKS: tuple[str, ...]
