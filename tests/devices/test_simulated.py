import re
from pathlib import Path

import pytest
from helpers import BIN, command

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("device", "selection"),
    [("simulated", ""), ("simulated_32", "-k 'seldom and run and (beta or soap or td3)'")],
)
def test_the_device_checks_pass_on_a_simulated_one(device, selection):
    checks = Path(__file__).with_name("on_device.py")
    line = f"-m pytest -q -p no:cacheprovider --basetemp checks {checks} {selection}"
    printed = command(line, program=[BIN / "python"], TEST_DEVICE=device)
    assert int(re.search(r"(\d+) passed", printed)[1]) >= 3
