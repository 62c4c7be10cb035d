PYTHON ?= python3
BIN := .venv/bin
# Python compiles just the modules that are used, and keeps them: the tests start hundreds of processes.
INSTALL := $(BIN)/pip install --quiet --no-compile --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: quickstart analysis test test-gpu test-latest lint

quickstart: .venv/has-odyssey
	$(BIN)/odyssey run quickstart

# Each published figure is replaced by the one of its name in its store's report.
analysis: .venv/has-odyssey
	set -e; for store in analysis/*/results; do \
		$(BIN)/odyssey report $$store; \
		for figure in $$store/../*.svg; do cp $$store/report-files/$${figure##*/} $$figure; done; \
	done
	$(BIN)/python analysis/jsb/rebuild.py

test: .venv/has-tools
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

# To use an environment that has its dependencies already: make test-gpu GPU_PYTHON=python3
GPU_PYTHON ?= .venv-gpu/bin/python
CUDA_EXTRA ?= cuda
# The benchmark runs even if a test fails, and gets what the tests have left of 470 seconds.
test-gpu: $(if $(filter .venv-gpu/%,$(GPU_PYTHON)),.venv-gpu/has-$(CUDA_EXTRA))
	@$(GPU_PYTHON) -c 'import jax, sys; sys.exit(jax.default_backend() != "gpu" and "JAX finds no GPU.")'
	deadline=$$(($$(date +%s) + 470)); \
	ODYSSEY_TEST_GPU=1 timeout 200 $(GPU_PYTHON) -m pytest --numprocesses auto --maxprocesses 8 -m "" \
		tests/test_gpu_study.py tests/test_gpu_kernel.py; test_status=$$?; \
	$(GPU_PYTHON) benchmarks/accelerator.py --timeout $$((deadline - $$(date +%s))) && exit $$test_status

# The newest JAX and Triton, which need a newer Python. By default, the tests that read JAX's traces.
LATEST_PYTHON ?= python3.13
LATEST_TESTS ?= tests/test_unroll.py tests/test_gpu_kernel.py tests/test_backend_check.py
test-latest: .venv-latest/has-tools
	.venv-latest/bin/pytest -p no:cacheprovider $(LATEST_TESTS)

lint: .venv/has-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-odyssey: pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv-gpu/has-$(CUDA_EXTRA): pyproject.toml
	$(PYTHON) -m venv --clear .venv-gpu
	.venv-gpu/bin/pip install --quiet --editable '.[$(CUDA_EXTRA),test]'
	touch $@

.venv-latest/has-tools: pyproject.toml
	$(LATEST_PYTHON) -m venv .venv-latest
	.venv-latest/bin/pip install --quiet --no-compile --upgrade --editable . hypothesis pytest triton
	touch $@

.venv/has-tools: pyproject.toml | $(BIN)/pip
	$(INSTALL) '.[test,lint]'
	touch $@
