PYTHON ?= python3
PRESET ?= sac-pendulum
VENV ?= .venv
TEST_VENV ?= .venv-test
# A pip index to take torch from, such as PyTorch's own for CPU builds. The usual Linux build brings CUDA.
TORCH_INDEX ?=
# For `make gpu`: JAX's extra for the accelerator, and flags such as `--parts torch`.
GPU_EXTRA ?= cuda
GPU_FLAGS ?=
BIN = $(TEST_VENV)/bin
# Most installed modules are never imported, so each is compiled on first use instead.
INSTALL = install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test pytest test-quick test-slow lint docs benchmark gpu

train: $(VENV)/installed
	$(VENV)/bin/fnrl train $(PRESET)

# The checks run beside pytest, which at first uses one core to collect the tests.
test: $(TEST_VENV)/installed
	$(MAKE) --no-print-directory -j 2 pytest lint docs

pytest: $(TEST_VENV)/installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: $(TEST_VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(TEST_VENV)/installed
	$(BIN)/mkdocs build

# The other parity and resume cases, many processes, the JAX env suites, packaging, notebooks and planted faults.
test-slow: $(TEST_VENV)/installed
	$(BIN)/pip $(INSTALL) --editable '.[test-slow]'
	$(BIN)/pytest -n 2 --dist worksteal -m slow

# Needs no torch, so it suits any Python: make test-quick PYTHON=python3.13 VENV=.venv-3.13
test-quick: $(VENV)/installed
	$(VENV)/bin/pip $(INSTALL) --editable '.[minari]' jsonschema pytest pytest-xdist pettingzoo
	$(VENV)/bin/pytest -n 2 tests/core tests/cli tests/runs/test_stored_runs.py

benchmark: $(VENV)/installed
	$(VENV)/bin/python -m benchmarks.speed

gpu: $(TEST_VENV)/installed
	$(BIN)/pip $(INSTALL) --editable '.[$(GPU_EXTRA)]'
	$(BIN)/python -m benchmarks.gpu $(GPU_FLAGS)

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip $(INSTALL) --editable .
	touch $@

$(TEST_VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(TEST_VENV)
ifneq ($(TORCH_INDEX),)
	$(BIN)/pip $(INSTALL) --no-deps --index-url '$(TORCH_INDEX)' $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
endif
	$(BIN)/pip $(INSTALL) --editable '.[test]'
	touch $@
