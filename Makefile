PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CUDA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda12)

WORKERS ?= 2

.PHONY: run test lint gpu

run: $(VENV)/.run
	$(BIN)/python experiments/grok.py --task=div --frac=0.1

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist=loadfile

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The tests, then the benchmark, whose first part is the main job.
gpu: $(VENV)/.test
	$(BIN)/python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX sees no GPU'"
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no GPU: install a CUDA build'"
	$(MAKE) test WORKERS=8
	$(BIN)/python experiments/benchmark.py --rounds=5 --parts=job,sizes,step,regularizer --json > results/benchmark-gpu.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".$(CUDA:%=[%])"
	touch $@

$(VENV)/.test: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$(CUDA:%=%,)test]"
	touch $@ $(VENV)/.run
