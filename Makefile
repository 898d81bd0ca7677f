NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(or $(shell for each in python3 python3.15 python3.14 python3.13 python3.12 python3.11; \
	do $$each $(NEW_ENOUGH) && echo $$each && break; done),python3)
VENV ?= .venv
BIN := $(VENV)/bin
USABLE := $(shell $(BIN)/python $(NEW_ENOUGH) && $(BIN)/python -c 'import pip' 2>/dev/null && echo yes)

# CUDA 12's and 13's libraries install to the same paths, so JAX and PyTorch have to agree on one. CUDA 13 needs driver
# 580 and compute capability 7.5. An environment that has only CUDA 12 keeps it, and on a machine with no GPU, such as
# a login node, one keeps what its JAX has. `make CUDA=cuda12` overrides all this.
installed = $(wildcard $(VENV)/lib/*/site-packages/$(1)-*.dist-info)
libraries = $(call installed,nvidia_*_cu$(1))$(call installed,jax_cuda$(1)_*)
BY_DRIVER := $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | awk -F, \
	'$$1 + 0 { cuda = cuda == "cuda12" || $$1 + 0 < 580 || $$2 + 0 < 7.5 ? "cuda12" : "cuda13" } END { print cuda }')
BY_JAX := $(if $(call installed,jax_cuda12_plugin),cuda12,$(if $(call installed,jax_cuda13_plugin),cuda13))
ONLY_12 := $(if $(call libraries,13),,$(if $(call libraries,12),cuda12))
CUDA := $(if $(BY_DRIVER),$(or $(ONLY_12),$(BY_DRIVER)),$(BY_JAX))
OTHER_CUDA := $(if $(filter cuda12,$(CUDA)),13,12)
MIXED := $(and $(CUDA),$(call libraries,$(OTHER_CUDA)))
TEST_EXTRAS := $(if $(filter cuda12,$(CUDA)),test-cuda12,$(CUDA:%=%,)test)
RUN_EXTRAS := $(if $(and $(MIXED),$(call installed,torch)),$(TEST_EXTRAS),$(CUDA))
CUDA_COMPILER := $(VENV)/cuda-compiler

WORKERS ?= 2

.PHONY: run test test-slow lint reference docs docs-figures small-figures transformer-lens gpu gpu-rehearsal gpu-report new-venv one-cuda

run: $(VENV)/.run
	$(BIN)/python experiments/grok.py --task=div --frac=0.1

test: $(VENV)/.test
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist=loadfile -m "not (slow or gpu or transformer_lens)"

# The manual's examples, the released folders, kills and clusters, and whatever else takes several seconds.
test-slow: $(VENV)/.test
	$(BIN)/python -m pytest -q -n $(WORKERS) --dist=loadfile -m slow

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The tables of settings and metrics, from their declarations.
reference: $(VENV)/.run
	PYTHONPATH=experiments $(BIN)/python docs/reference.py

# The manual as a site, with its tutorials run. A warning, such as a broken link, is an error.
docs: $(VENV)/.docs
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m sphinx -q -W --keep-going -c docs . build/site
	@echo "Open build/site/index.html"

docs-figures: $(VENV)/.run
	$(BIN)/python docs/figures.py
	@$(MAKE) -s small-figures

# Figures in 256 colours take about a third of the room. Their ledgers follow, so that their commands may replace them.
define SHRINK
import hashlib, pathlib
from PIL import Image

def ledger_line(file):
    return f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"

for file in sorted([*pathlib.Path("results").rglob("*.png"), *pathlib.Path("docs/figures").glob("*.png")]):
    with Image.open(file) as image:
        if image.mode == "P":
            continue
        small = image.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    before = ledger_line(file)
    small.save(file, optimize=True)
    for ledger in file.parent.glob(".canonrep-*"):
        ledger.write_text(ledger.read_text().replace(before, ledger_line(file)))
    print(file)
endef

small-figures: export SHRINK := $(SHRINK)
small-figures: $(VENV)/.run
	@$(BIN)/python -c "$$SHRINK"

# Both conversions against the real TransformerLens, which is too large an install for every test run.
transformer-lens: $(VENV)/.test
	$(BIN)/python -m pip install -q -e ".[transformer-lens]"
	$(BIN)/python -m pytest -q -m transformer_lens tests/results/test_transformer_lens.py

# On a GPU, in ten minutes: the benchmark, which writes each part's figures as it ends, and then the tests that need one.
gpu: $(VENV)/.test
	$(BIN)/python -c "import jax; assert jax.default_backend() == 'gpu', 'JAX sees no GPU'"
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'PyTorch sees no GPU: install a CUDA build'"
	$(call gpu_work,--rounds=5 --time_limit=7 --out=results/benchmark-gpu.json)

# The same on any device and at a tiny size, so that a GPU's time is not spent on a typing error.
gpu-rehearsal: $(VENV)/.test
	$(call gpu_work,--rounds=1 --rehearse --out=runs/gpu-rehearsal.json)

gpu_work = $(BIN)/python experiments/benchmark.py --parts=job,step,throughput,compiler $(1); \
	measured=$$?; $(BIN)/python -m pytest -q -m gpu -n 2 tests/training/test_on_a_gpu.py && exit $$measured

# The compiler's counts for an H100. It needs Linux and 600 MB of NVIDIA's compiler, but no GPU.
# `make gpu-report PRESETS="fast nanda"` gives those of presets, in the place of the main job's.
gpu-report: $(CUDA_COMPILER)/.installed
	JAX_PLATFORMS=cpu PYTHONPATH=$(CUDA_COMPILER):experiments $(BIN)/python -m benchmarks.gpu_report $(PRESETS)

$(CUDA_COMPILER)/.installed: $(VENV)/.run
	rm -rf $(CUDA_COMPILER)
	version=$$($(BIN)/python -c "import jaxlib; print(jaxlib.__version__)") && $(BIN)/python -m pip install -q --no-deps \
		--target $(CUDA_COMPILER) jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version nvidia-cuda-nvcc nvidia-nvvm
	touch $@

new-venv:
	@$(PYTHON) $(NEW_ENOUGH) || { echo "canonrep-jax needs Python 3.11 or later, and $(PYTHON) is" \
		"$$($(PYTHON) --version 2>/dev/null || echo 'missing or older'). Name another: make PYTHON=/path/to/python"; exit 1; } >&2
	@if [ -e $(VENV)/pyvenv.cfg ] && ! $(BIN)/python $(NEW_ENOUGH); then old=$$(mktemp -u $(VENV)-old-XXXX); \
		echo "$(VENV) has a Python that is too old or gone, so it moves to $$old"; mv $(VENV) $$old; fi
	$(PYTHON) -m venv $(VENV)

# Removing the one CUDA's files would tear the other's, so both go, and the right one is installed again.
one-cuda:
	@echo "$(VENV) has libraries of CUDA $(OTHER_CUDA), so JAX's plugin and any PyTorch are installed anew for $(CUDA)"
	$(BIN)/python -m pip uninstall -q -y \
		$$($(BIN)/python -m pip list --format=freeze | cut -d= -f1 | grep -Ei '^(nvidia[-_](cu|nccl|nv)|jax[-_]cuda|cuda[-_]|torch$$)')

$(VENV)/.for-$(or $(CUDA),cpu): $(if $(USABLE),$(if $(MIXED),one-cuda),new-venv)
	@rm -f $(VENV)/.for-* && touch $@

$(VENV)/.run: pyproject.toml $(VENV)/.for-$(or $(CUDA),cpu)
	$(BIN)/python -m pip install -q -e ".$(RUN_EXTRAS:%=[%])"
	touch $@

$(VENV)/.docs: $(VENV)/.run
	$(BIN)/python -m pip install -q -e ".[docs]"
	touch $@

$(VENV)/.test: pyproject.toml $(VENV)/.for-$(or $(CUDA),cpu)
	$(BIN)/python -m pip install -q -e ".[$(TEST_EXTRAS)]"
	touch $@ $(VENV)/.run
