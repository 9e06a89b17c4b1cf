PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test test-quick lint docs

train: .venv/.core
	$(BIN)/lit-dppo run --env HalfCheetah-v5

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-quick: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

lint: .venv/.dev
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
