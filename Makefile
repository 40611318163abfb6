# Every target sets up what it needs in .venv. Only Python 3.11 or later and a C++ compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
FUZZ_SEED ?= $(shell date +%s)
FUZZ_ROUNDS ?= 10000
GPU_WHEELS ?= gpu-wheels
RESULTS ?= gpu-check.json
VLLM_ENV ?= $(BUILD)/vllm
WHEEL_PYTHONS ?= 3.11 3.12 3.13 3.14
CONDA ?= micromamba
MANYLINUX := $(abspath $(BUILD))/manylinux
ARCH := $(shell uname -m)
HOST_PATH := $(PATH)
export PATH := $(abspath $(VENV))/bin:$(PATH)
# Tests start aco hundreds of times, and each start would compile it afresh.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(VENV)/bin/python -m pip install --quiet --disable-pip-version-check
EDITABLE := --no-build-isolation -Cbuild-dir=$(BUILD)/extension -Ccmake.define.ACO_WERROR=ON -e
# A file stays in one process, since its tests may share a build. Tests often wait, so three fill two cores.
PYTEST := pytest -n 3 --dist loadfile
NATIVE_SOURCES := $(shell find src/cpp bpf -type f)
CPP := $(shell find src bpf cmake tests benchmarks -name '*.cpp' -o -name '*.hpp' -o -name '*.[ch]')

.PHONY: demo setup wheel test test-full test-wheel test-spark fuzz bench bench-vllm gpu-wheels gpu-check lint format clean

demo: setup
	aco demo

setup: $(VENV)/.built

# The Pythons take turns in one build folder, so what does not include Python.h is compiled once.
wheel: $(MANYLINUX)/gcc/.created $(WHEEL_PYTHONS:%=$(MANYLINUX)/python%/.created)
	PATH='$(HOST_PATH)' $(MAKE) VENV=$(MANYLINUX)/venv $(MANYLINUX)/venv/.build $(MANYLINUX)/venv/.wheel
	rm -rf $(MANYLINUX)/untagged
	export PATH='$(MANYLINUX)/venv/bin:$(HOST_PATH)' PYTHONPATH="$$(echo $(MANYLINUX)/venv/lib/*/site-packages)" \
		CC=$(MANYLINUX)/gcc/bin/$(ARCH)-conda-linux-gnu-gcc CXX=$(MANYLINUX)/gcc/bin/$(ARCH)-conda-linux-gnu-g++; \
	unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS CMAKE_ARGS; \
	for version in $(WHEEL_PYTHONS); do \
		$(MANYLINUX)/python$$version/bin/python -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation \
			-Cbuild-dir=$(MANYLINUX)/build -Ccmake.define.ACO_MANYLINUX=ON -w $(MANYLINUX)/untagged . || exit; \
	done; \
	auditwheel repair --plat manylinux_2_28_$(ARCH) --only-plat -w dist $(MANYLINUX)/untagged/*.whl

test: setup $(VENV)/.test
	$(PYTEST) $(ARGS)

test-full: setup $(VENV)/.test $(VENV)/.full $(VENV)/.spark $(if $(shell command -v $(CONDA)),wheel)
	$(PYTEST) -m '' $(ARGS)

test-wheel: setup $(VENV)/.test $(VENV)/.full wheel
	$(PYTEST) -m '' tests/wheels $(ARGS)

test-spark: setup $(VENV)/.test $(VENV)/.spark
	CI=true pytest -m '' tests/store/lake/test_spark.py $(ARGS)

fuzz: setup $(VENV)/.test
	FUZZ_SEED=$(FUZZ_SEED) FUZZ_ROUNDS=$(FUZZ_ROUNDS) pytest -m '' tests/ingest/readers/json/test_fuzz.py $(ARGS)

bench: setup $(VENV)/.test $(VENV)/.full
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

$(VENV)/.build $(VENV)/.test $(VENV)/.lint $(VENV)/.full $(VENV)/.spark $(VENV)/.wheel: $(VENV)/.%: pyproject.toml $(VENV)/.created
	$(PIP) --group $*
	touch $@

# conda-forge's `specs` file would have every binary look for libraries in this folder.
$(MANYLINUX)/gcc/.created:
	$(CONDA) create -qy -p $(@D) -c conda-forge gxx_impl_linux-$(ARCH:x86_%=%)=12 sysroot_linux-$(ARCH:x86_%=%)=2.28
	rm $(@D)/lib/gcc/*/*/specs
	touch $@

$(MANYLINUX)/python%/.created:
	$(CONDA) create -qy -p $(@D) -c conda-forge 'python=$*.*=*_$(if $(filter 3.11 3.12,$*),cpython,cp$(subst .,,$*))'
	touch $@

$(VLLM_ENV)/.created: benchmarks/vllm_serving/environment.py | $(VENV)/.created
	python $< $(VLLM_ENV)
	touch $@

$(VENV)/.built: $(VENV)/.build CMakeLists.txt $(NATIVE_SOURCES)
	$(PIP) $(EDITABLE) '.[onnx]'
	touch $@
