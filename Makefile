PYTHON ?= python3
# Name the bin folder of an environment that has everything, and the test targets use that.
BIN := .venv/bin
DEV := $(if $(filter .venv/bin,$(BIN)),.venv/.dev)
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist worksteal
QUICK := -m "not slow and not long"
# The tests that depend most on the releases of Gymnasium and MuJoCo.
CORE := tests/envs tests/tasks
# Inside site-packages, or lit_dppo would take them for a user's own files.
OLDEST = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/oldest-releases
# The tests start many interpreters, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-quick test-long test-oldest test-gpu test-mjlab test-slurm lint docs

train: .venv/.core
	$(BIN)/lit-dppo run --env HalfCheetah-v5

test: lint
	$(PYTEST) -m "not long"

test-quick: $(DEV)
	$(PYTEST) $(QUICK)

test-long: $(DEV)
	$(PYTEST) -m long --timeout 1800

# The old releases go in front of the environment's own. MuJoCo extends its `__path__` to every
# installed copy, which would let the newer one's modules in.
test-oldest: $(DEV)
	rm -rf "$(OLDEST)"
	$(BIN)/pip install --quiet --no-deps --target "$(OLDEST)" gymnasium==1.2.0 mujoco==3.3.0
	echo 'del __path__[1:]' >> "$(OLDEST)/mujoco/__init__.py"
	PYTHONPATH="$(OLDEST)" $(PYTEST) $(QUICK) $(CORE)

test-gpu: $(DEV)
	@$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "make test-gpu needs a GPU, and this torch ({}) finds none.".format(torch.__version__) or 0)'
	TEST_DEVICE=cuda $(PYTEST) tests/devices/on_device.py
	$(BIN)/python benchmarks/devices.py
	$(BIN)/python benchmarks/tensor_speed.py --device cuda --iterations 30

# mjlab pins MuJoCo and rsl_rl, so it gets an environment of its own.
test-mjlab: .venv-mjlab/.installed
	.venv-mjlab/bin/python -m pytest --timeout 1800 tests/simulators/on_mjlab.py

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

# Nothing here uses torchvision, which fails to import unless it is built for the same torch.
.venv-mjlab/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-mjlab
	.venv-mjlab/bin/pip install --quiet --constraint constraints.txt \
		--editable ".[mjlab,export,video]" pytest pytest-timeout
	.venv-mjlab/bin/pip uninstall --quiet --yes torchvision
	touch $@
