PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOCKED := --quiet --constraint requirements.lock

# Tests start thousands of processes, which must not each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test slow conformance compat lint fixtures lock

demo: $(VENV)/demo.installed
	$(BIN)/python -m examples.demo

# Many tests wait, hence three workers for two cores.
test: lint fixtures $(BIN)/actionlint
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

slow: fixtures
	$(BIN)/pytest -n 2 -m slow

# Runs what the simulation is held to on this machine's GPUs. PROJECT_PYTHON may name another PyTorch.
conformance: $(if $(PROJECT_PYTHON),,$(VENV)/dev.installed)
	$(or $(PROJECT_PYTHON),$(BIN)/python) -m tests.conformance

# Reviews the cases in other environments. Each has only what differs, and takes the rest from $(VENV).
COMPAT ?= jax-oldest jax-newest pytest-7 pytest-9
jax-oldest := jax==0.4.38 flax==0.10.4 optax==0.2.4 "numpy<2.3" "scipy<1.16"
pytest-7 := "pytest==7.0.*"
pytest-9 := "pytest==9.*"
CASE_TESTS := tests/probe $(addprefix tests/review/test_,$(addsuffix .py,failures values shortcuts fixes))
RANK_TESTS := $(addprefix tests/review/test_,$(addsuffix .py,cuda launchers rank_values ranks replay))
UV_INSTALL := $(BIN)/uv pip install --quiet --system-certs --upgrade

compat: $(addprefix compat-,$(COMPAT))

compat-%: fixtures
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VENV)/compat/$*
	$(UV_INSTALL) --python $(VENV)/compat/$* $($*)
	echo $(abspath $(VENV))/lib/python3*/site-packages > \
		$$(echo $(VENV)/compat/$*/lib/python3*/site-packages)/rest.pth
	PROJECT_PYTHON=$(abspath $(VENV))/compat/$*/bin/python $(BIN)/pytest -n 2 --dist loadfile $(CASE_TESTS) $(RANK_TESTS)

# It needs a newer Python than ranksweep does, and so an environment of its own, which has no PyTorch.
compat-jax-newest: fixtures
	$(BIN)/uv venv --quiet --allow-existing --python ">=3.13" $(VENV)/compat/jax-newest
	$(UV_INSTALL) --python $(VENV)/compat/jax-newest jax flax optax pytest
	PROJECT_PYTHON=$(abspath $(VENV))/compat/jax-newest/bin/python $(BIN)/pytest -n 2 --dist loadfile $(CASE_TESTS) \
		-k "not (torch or ranks or unbound)"

# In the sandbox nothing can write bytecode.
fixtures: $(VENV)/dev.installed
	$(BIN)/python -m tests.standin.fetch
	$(BIN)/python -m compileall -q bot
	$(BIN)/python -c "import bot.cli, flax.linen, optax, pytest, torch._dynamo, jax; jax.numpy.ones(1).sum()"

lint: $(VENV)/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-annotate \
		--custom-compile-command "make lock" --output-file requirements.lock pyproject.toml

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# It is not a Python package. One on the PATH is used, or else conda-forge's.
$(BIN)/actionlint: | $(BIN)/python
	command -v actionlint || micromamba create --quiet --yes --prefix $(abspath $(VENV))/conda \
		--channel conda-forge actionlint=1.7.12
	ln -sf "$$(command -v actionlint || echo ../conda/bin/actionlint)" $@

$(VENV)/demo.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install $(LOCKED) --editable ".[demo]"
	touch $@

# uv is minutes faster. PyTorch goes through pip, whose settings may lead to a CPU build.
$(VENV)/dev.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install $(LOCKED) --no-compile --no-deps torch uv
	$(BIN)/uv pip install $(LOCKED) --system-certs --python $(BIN)/python --editable ".[dev]"
	touch $@
