import subprocess
from pathlib import Path

import pytest
from helpers import BIN, ROOT

USE = """
import lit_dppo

settings = lit_dppo.PPO().settings
reveal_type(settings.epochs)
reveal_type(settings.target_kl)
reveal_type(settings.hidden_sizes)
settings.tau
"""


@pytest.mark.slow
def test_mypy_knows_the_types_of_settings():
    script = Path("use.py").absolute()
    script.write_text(USE)
    said = subprocess.run([BIN / "mypy", script], capture_output=True, text=True, cwd=ROOT).stdout
    assert [line.split(": ", 2)[2].replace("builtins.", "") for line in said.splitlines()[:4]] == [
        'Revealed type is "int"',
        'Revealed type is "float | None"',
        'Revealed type is "list[int]"',
        '"Settings" has no attribute "tau"  [attr-defined]',
    ]
