# Everything happens in .venv. To use an environment of your own: make test BIN=/path/to/its/bin
PYTHON ?= python3
BIN ?= .venv/bin
INSTALLED := $(BIN)/.numscope-installed

# Only mamba-ssm's Triton kernels are used, so its CUDA extension is not built.
PURE_PYTHON := MAMBA_SKIP_CUDA_BUILD=TRUE MAMBA_FORCE_BUILD=TRUE
# The benchmark's peer for Gated DeltaNet.
PEER := flash-linear-attention==0.6.0

.PHONY: install kernels cuda-torch demo docs test test-slow test-null-gpu test-gpu lint gpu-kit

# numscope itself, which is all that the demo needs.
$(INSTALLED)-alone: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(dir $(BIN))
	$(BIN)/python -m pip install --editable .
	touch $@

# With the tools for the tests and the linters.
install: $(INSTALLED)

$(INSTALLED): $(INSTALLED)-alone
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

# For the tests: the GPU's extras, by the recipe in docs/gpu.md.
kernels: $(INSTALLED)-kernels

$(INSTALLED)-kernels: $(INSTALLED)
	$(PURE_PYTHON) $(BIN)/python -m pip install --no-build-isolation --no-cache-dir --editable '.[cuda,mamba]' $(PEER)
	touch $@

demo: $(INSTALLED)-alone
	$(BIN)/numscope sweep sweeps/demo --out runs/demo

docs: $(INSTALLED)-alone
	$(BIN)/python docs/write_config.py

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -m 'not slow'

test-slow: kernels
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadfile -m slow

# The CUDA build of torch goes into a folder of its own, so that the environment keeps the torch that it has.
CUDA_TORCH := $(abspath $(BIN)/../cuda-torch)

$(CUDA_TORCH)/installed: | install
	$(BIN)/python -m pip install --upgrade --target $(CUDA_TORCH) torch==2.14.1
	touch $@

cuda-torch: $(CUDA_TORCH)/installed

test-null-gpu: kernels cuda-torch
	OMP_NUM_THREADS=1 PYTHONPATH=$(CUDA_TORCH) tests/null_gpu/run $(BIN)/python -m pytest tests/null_gpu -n 2 --dist loadgroup

# Installs nothing from a network: see docs/gpu.md.
test-gpu:
	PYTHON=$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) tests/gpu/run

# mypy and import-linter name a package after its folder, so they are shown the checkout under the package's name.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy_cache/view && ln -sfn ../.. .mypy_cache/view/numscope
	cd .mypy_cache/view && $(abspath $(BIN))/mypy --config-file numscope/pyproject.toml numscope
	PYTHONPATH=.mypy_cache/view $(BIN)/lint-imports --no-cache

# For a node without a network, whose Python has this version.
NODE_PYTHON ?= 3.12

gpu-kit: install
	$(PURE_PYTHON) tools/kit/build $(BIN)/python $(NODE_PYTHON) triton==3.7.1 fla-core==0.6.0 mamba-ssm==2.3.2.post1 $(PEER)
