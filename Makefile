# Every target sets up what it needs in .venv. Only Python 3.11 or later and a C++ compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
FUZZ_SEED ?= $(shell date +%s)
FUZZ_ROUNDS ?= 10000
GPU_WHEELS ?= gpu-wheels
RESULTS ?= gpu-check.json
VLLM_ENV ?= $(BUILD)/vllm
HOST_PATH := $(PATH)
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Tests start aco hundreds of times, and each start would compile it afresh.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
EDITABLE := --no-build-isolation -Cbuild-dir=$(BUILD)/extension -Ccmake.define.ACO_WERROR=ON -e
# A file stays in one process, since its tests may share a build. Tests often wait, so three fill two cores.
PYTEST := pytest -n 3 --dist loadfile
NATIVE_SOURCES := $(shell find src/cpp bpf -type f)
CPP := $(shell find src bpf tests benchmarks -name '*.cpp' -o -name '*.hpp' -o -name '*.[ch]')

.PHONY: demo setup test test-full test-spark fuzz bench bench-vllm gpu-wheels gpu-check lint format clean

demo: setup
	aco demo

setup: $(VENV)/.built

test: setup $(VENV)/.test
	$(PYTEST) $(ARGS)

test-full: setup $(VENV)/.test $(VENV)/.full $(VENV)/.spark
	$(PYTEST) -m '' $(ARGS)

test-spark: setup $(VENV)/.test $(VENV)/.spark
	CI=true pytest -m '' tests/store/lake/test_spark.py $(ARGS)

fuzz: setup $(VENV)/.test
	FUZZ_SEED=$(FUZZ_SEED) FUZZ_ROUNDS=$(FUZZ_ROUNDS) pytest -m '' tests/ingest/readers/json/test_fuzz.py $(ARGS)

bench: setup $(VENV)/.full
	python -m benchmarks $(ARGS)

bench-vllm: setup $(VLLM_ENV)/.created
	python -m benchmarks.vllm_serving --environment $(VLLM_ENV) $(ARGS)

# PYTHON is of the GPU host's version, which may not be .venv's. WITHOUT names packages that it has.
gpu-wheels: GPU_BUILD = $(BUILD)/gpu-$(shell PATH='$(HOST_PATH)' $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
gpu-wheels:
	PATH='$(HOST_PATH)' $(MAKE) VENV=$(GPU_BUILD)/venv $(GPU_BUILD)/venv/.build
	PATH='$(abspath $(GPU_BUILD))/venv/bin:$(HOST_PATH)' python -m benchmarks.gpu_check.wheels \
		$(GPU_WHEELS) $(GPU_BUILD)/wheel --without $(WITHOUT)

# With the host's own Python and PyTorch, and no network.
gpu-check:
	PATH='$(HOST_PATH)' $(PYTHON) -m benchmarks.gpu_check --wheels $(GPU_WHEELS) --results $(RESULTS) $(ARGS)

lint: setup $(VENV)/.lint
	ruff check .
	ruff format --check .
	mypy
	lint-imports
	clang-format --dry-run --Werror $(CPP)

format: $(VENV)/.lint
	ruff format .
	ruff check --fix .
	clang-format -i $(CPP)

clean:
	rm -rf $(BUILD) $(VENV)

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) --upgrade 'pip>=25.1'
	touch $@

$(VENV)/.build $(VENV)/.test $(VENV)/.lint $(VENV)/.full $(VENV)/.spark: $(VENV)/.%: pyproject.toml $(VENV)/.created
	$(PIP) --group $*
	touch $@

$(VLLM_ENV)/.created: benchmarks/vllm_serving/environment.py | $(VENV)/.created
	python $< $(VLLM_ENV)
	touch $@

$(VENV)/.built: $(VENV)/.build CMakeLists.txt $(NATIVE_SOURCES)
	$(PIP) $(EDITABLE) '.[onnx]'
	touch $@
