PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12)

.PHONY: run test lint

run: $(VENV)/.run
	$(BIN)/python experiments/grok.py --task=div --frac=0.1

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n 2 --dist=loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(CUDA:%=[%])"
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$(CUDA:%=%,)test]"
	touch $@ $(VENV)/.run
