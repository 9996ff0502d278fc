# Environments are large, so they live outside the checkout. See docs/development.md.
NBPROF_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nbprof
NBPROF_SIMGPU ?= $(CURDIR)/tests/simgpu
PYTHON ?= python3
GPU_PYTHON ?= $(PYTHON)
COLAB_PYTHON ?= python3.13
WORKERS ?= 2
# In the order of the folders, so that a file with a few long tests is not left for last.
PYTEST_FLAGS ?= -q -n $(WORKERS) --dist loadfile --no-loadscope-reorder

export NBPROF_CACHE
BIN := $(NBPROF_CACHE)/cpu/bin
GPU := $(NBPROF_CACHE)/gpu
COLAB := $(NBPROF_CACHE)/colab
ON_GPU := $(if $(NBPROF_SIMGPU),"$(NBPROF_SIMGPU)/run" "$(GPU)/lib")

NPM := PATH="$(BIN):$$PATH" npm --prefix labextension --silent
NODE_MODULES := labextension/node_modules/.package-lock.json
ASSETS := nbprof/views/render/static labextension/prebuilt

.PHONY: demo lab tutorials test-package test test-traces test-gpu test-browser lint check-frontend assets benchmarks
.PHONY: test-colab test-engines test-tutorials environment browser-environment gpu-environment colab-environment

demo: environment
	"$(BIN)/python" -m scripts.demo build/demo.html

lab: browser-environment
	"$(BIN)/jupyter" lab notebooks

tutorials: browser-environment
	"$(BIN)/python" -m scripts.tutorials

# These tests spend a sixth of their time waiting, so a third worker keeps two cores busy.
test test-engines test-colab: WORKERS = 3
test: environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS) tests/devices tests/live tests/unit

test-engines: environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS) -m "engines or long" tests/engines tests/live

# One at a time, since the notebooks make claims about timings.
test-tutorials: environment
	"$(BIN)/python" -m pytest -q -m tutorials tests/engines

test-traces: environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS) -m traces tests/traces

# The live tests that lean most on PyTorch's internals run here again, to meet its newest release.
ON_NEWEST := $(patsubst %,tests/live/test_%.py,answers lines memory no_harm throughput watches workers)
ON_EACH_JAX := $(wildcard tests/engines/test_jax*.py)
test-gpu: gpu-environment
	$(ON_GPU) "$(GPU)/venv/bin/python" -m pytest $(PYTEST_FLAGS) -m "" \
		tests/gpu $(ON_NEWEST) $(ON_EACH_JAX)

# The live tests run again on Colab's versions, but for two slow files: tests/colab has its own of
# the first, and the second is of other platforms. That environment has the rehearsals' libraries too.
NOT_ON_COLAB := $(patsubst %,--ignore tests/live/test_%.py,trying platforms)
test-colab: colab-environment $(if $(NBPROF_SIMGPU),gpu-environment)
	$(ON_GPU) "$(COLAB)/bin/python" -m pytest $(PYTEST_FLAGS) -m "not hardware" \
		$(NOT_ON_COLAB) tests/hardware tests/colab tests/live tests/gpu/test_compiled.py $(ON_EACH_JAX)

test-browser: browser-environment
	"$(BIN)/python" -m pytest $(PYTEST_FLAGS) -m browser tests/browser

test-package: browser-environment
	"$(BIN)/python" -m pytest -q -m package tests/package

lint: environment
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

check-frontend: assets
	$(NPM) run lint
	$(NPM) test
	@test -z "$$(git status --porcelain $(ASSETS) | tee /dev/stderr)" \
		|| { echo "The built assets differ from the committed ones: commit them." >&2; exit 1; }

assets: browser-environment $(NODE_MODULES)
	$(NPM) run build

$(NODE_MODULES): labextension/package-lock.json
	$(NPM) ci --ignore-scripts

benchmarks: browser-environment
	"$(BIN)/python" -m benchmarks

environment:
	@PYTHON="$(PYTHON)" scripts/environment "$(NBPROF_CACHE)/cpu" torch==2.13.0 -e ".[test,engines,lint]"

browser-environment: environment
	@STAMP=browser scripts/environment "$(NBPROF_CACHE)/cpu" -e ".[browser]"

gpu-environment:
	@$(if $(NBPROF_SIMGPU),PYTHON="$(GPU_PYTHON)" "$(NBPROF_SIMGPU)/setup" "$(GPU)")
	@PYTHON="$(GPU_PYTHON)" scripts/environment "$(GPU)/venv" torch "jax==0.11.*" -e ".[test]"

colab-environment:
	@PYTHON="$(COLAB_PYTHON)" scripts/environment "$(COLAB)" \
		$$(grep -v '^#' tests/colab/pins.txt) -e ".[test,libraries]"
