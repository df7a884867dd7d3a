PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: setup demo rewards study test test-extended test-all test-gpu lint

setup: .venv/installed

# torch goes first and alone, so that a CPU build that pip has been pointed at is the one it takes.
.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "kskt needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(INSTALL) torch
	$(INSTALL) --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/kskt run --profile demo

rewards: setup
	$(BIN)/kskt run --profile rewards --select relevance_model --select nli_model \
		--characters pipelines/examples --characters benchmarks/data/cast.csv \
		--set 'labels.train=["benchmarks/data/labels.csv"]'

study: setup
	$(BIN)/python -m benchmarks.study $(STUDY)

test: setup
	$(BIN)/pytest -m 'not extended'

# The cluster tests' S3 server, unless `weed` is on the path.
.venv/seaweedfs: | setup
	command -v weed >/dev/null || micromamba create --quiet --yes --prefix ./$@ --channel conda-forge seaweedfs

# The export tests' llama.cpp, unless `llama-server` is on the path.
.venv/llama.cpp: | setup
	command -v llama-server >/dev/null || micromamba create --quiet --yes --prefix ./$@ --channel conda-forge 'llama.cpp=*=cpu*'

test-extended: setup .venv/seaweedfs .venv/llama.cpp
	$(BIN)/pytest -m extended

test-all: test test-extended

# For a new machine with a GPU. It needs no network.
test-gpu: setup
	HF_HUB_OFFLINE=1 $(BIN)/pytest tests/gpu tests/kskt/training/test_workers.py
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
