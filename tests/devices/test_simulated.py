import re
from pathlib import Path

import pytest
from forked import Forked

pytestmark = pytest.mark.slow

PYTEST = "import pytest; sys.exit(pytest.main())"


@pytest.mark.parametrize(
    ("device", "selection", "least"),
    [("simulated", "", 25), ("simulated_32", "-k 'seldom and run and (beta or soap or td3)'", 3)],
)
def test_the_device_checks_pass_on_a_simulated_one(device, selection, least):
    checks = Path(__file__).with_name("on_device.py")
    line = f"-q -p no:cacheprovider --basetemp checks {checks} {selection}"
    printed = Forked(line, PYTEST, TEST_DEVICE=device).finish()
    assert int(re.search(r"(\d+) passed", printed)[1]) >= least
