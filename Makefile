PYTHON ?= python3
# Name the bin folder of an environment that has everything, and the test targets use that.
BIN := .venv/bin
DEV := $(if $(filter .venv/bin,$(BIN)),.venv/.dev)
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
QUICK := -m "not slow and not long"
# The tests that depend most on the releases of Gymnasium and MuJoCo.
CORE := tests/envs tests/tasks
# The tests start many interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-quick test-long test-oldest test-gpu test-slurm lint docs

train: .venv/.core
	$(BIN)/lit-dppo run --env HalfCheetah-v5

test: lint
	$(PYTEST) -m "not long"

test-quick: $(DEV)
	$(PYTEST) $(QUICK)

test-long: $(DEV)
	$(PYTEST) -m long --timeout 1800

test-oldest: $(DEV) .venv/oldest/.installed
	PYTHONPATH=$(CURDIR)/.venv/oldest $(PYTEST) $(QUICK) $(CORE)

test-gpu: $(DEV)
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "make test-gpu needs a GPU, and this torch ({}) finds none.".format(torch.__version__) or 0)'
	TEST_DEVICE=cuda $(PYTEST) tests/devices/on_device.py
	$(BIN)/python benchmarks/devices.py

test-slurm: $(DEV)
	$(BIN)/python -m pytest -s tests/runtime/on_slurm.py

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/make_reference.py

.venv/.core: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.core
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

# Only these two packages, which go in front of the environment's own.
.venv/oldest/.installed: Makefile | $(DEV)
	rm -rf .venv/oldest
	$(BIN)/pip install --quiet --no-deps --target .venv/oldest gymnasium==1.2.0 mujoco==3.3.0
	touch $@
