PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
# Only the modules that are imported get compiled, once, and not again in every test's process.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint

demo: .venv/core
	$(BIN)/relive train dqn CartPole-v1 --out runs/demo --overwrite
	$(BIN)/relive eval runs/demo

test: .venv/dev
	$(MAKE) --jobs 2 --output-sync lint pytest

pytest: .venv/dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist worksteal --quiet

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check --quiet
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip  # The one that comes with Python 3.11 takes two thirds longer.
ifdef CPU  # PyPI's torch for Linux comes with about 3 GB of CUDA.
	$(INSTALL) torch --index-url https://download.pytorch.org/whl/cpu
endif

.venv/core: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/core
