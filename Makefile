PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo bench test lint programs debian-programs conda-programs generated

demo: $(VENV)/.installed
	$(BIN)/raild demo

# Many tests wait on real programs, so there is one worker more than CI has cores.
# They start raild hundreds of times, which must not compile it anew each time.
test:
	$(MAKE) --jobs 3 lint programs
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 3 --dist loadgroup

# The figures of docs/performance.md. It takes an hour, on a machine that is doing nothing else.
bench: $(VENV)/.installed-dev
	$(BIN)/python -W ignore -m benchmarks.scale
	$(BIN)/python -W ignore -m benchmarks.engine
	$(BIN)/python -W ignore -m benchmarks.crowd
	$(BIN)/python -W ignore -m benchmarks.recording
	$(BIN)/python -W ignore -m benchmarks.snmp_cost
	$(BIN)/python -W ignore -m benchmarks.subnet_sweep

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

programs: debian-programs conda-programs

debian-programs conda-programs:
	sh tests/install-programs.sh $(@:-programs=)

# Rewrites the files that are made from code: the dashboards, the metric and signature references and the golden scrape.
generated: $(VENV)/.installed-dev
	RAILD_REGENERATE=1 $(BIN)/pytest --quiet tests/test_generated.py tests/test_log_signatures.py

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "raild needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	@touch $@ $(VENV)/.installed
