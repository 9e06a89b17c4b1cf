"""For `python -m lit_dppo`, and as the script for `torchrun` and `fabric run`."""

import sys

from lit_dppo.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
