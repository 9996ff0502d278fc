# Environments are large, so they live outside the checkout. See docs/development.md.
NBPROF_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nbprof
PYTHON ?= python3
GPU_PYTHON ?= $(PYTHON)
PYTEST_FLAGS ?= -q -n 2 --dist loadfile

BIN := $(NBPROF_CACHE)/cpu/bin
GPU := $(NBPROF_CACHE)/gpu
ON_GPU := $(if $(NBPROF_SIMGPU),"$(NBPROF_SIMGPU)/run" "$(GPU)/lib")

.PHONY: demo test test-traces test-gpu lint benchmarks environment gpu-environment

demo: environment
	"$(BIN)/python" -m scripts.demo build/demo.html

test: environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS)

test-traces: environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS) -m traces

# The live tests run here again, to meet a second Python and a CUDA build of PyTorch.
test-gpu: gpu-environment
	$(ON_GPU) "$(GPU)/venv/bin/python" -m pytest $(PYTEST_FLAGS) -m "" tests/gpu tests/live

lint: environment
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

benchmarks: environment
	"$(BIN)/python" -m benchmarks

environment:
	@PYTHON="$(PYTHON)" scripts/environment "$(NBPROF_CACHE)/cpu" torch==2.13.0 -e ".[test,lint]"

gpu-environment:
	@$(if $(NBPROF_SIMGPU),PYTHON="$(GPU_PYTHON)" "$(NBPROF_SIMGPU)/setup" "$(GPU)")
	@PYTHON="$(GPU_PYTHON)" scripts/environment "$(GPU)/venv" torch -e ".[test]"
