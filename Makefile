# Every target first creates .venv, with the pinned versions and the tools for development.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
READY := .venv/.installed-$(PYTHON_VERSION)
CHECK_VERSION := -c 'import sys; sys.exit(not sys.version.startswith("$(PYTHON_VERSION)."))' 2>/dev/null
export PATH := $(abspath $(BIN)):$(PATH)

# Tests share the cores, where threads that spin while they wait would hold each other up.
test test-slow: export OMP_WAIT_POLICY := PASSIVE

.PHONY: venv run test test-slow test-slurm lint format bench docs

run: $(READY) ## The synthetic demo
	$(BIN)/snakemake --cores 16

test: $(READY)
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow and not slurm"

test-slow: $(READY) ## Needs Chromium, pdflatex and downloads, among them a second installation of 7 GB
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m slow

test-slurm: $(READY) ## Needs root on Debian
	bash tests/with_slurm.sh $(BIN)/pytest -m slurm tests/pipeline/test_slurm.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(READY) ## All benchmarks, or those in ONLY="labels ingest"
	$(BIN)/python -m benchmarks $(ONLY)

docs: $(READY) ## The pages that are generated from the code
	$(BIN)/python docs/generate.py

# Each candidate is run, because a pyenv shim can exist for a version that is not active, and hide one later on PATH.
venv: ## An empty .venv, unless one of the required Python exists
	@if $(BIN)/python $(CHECK_VERSION); then exit 0; fi; \
	create_venv() { if "$$1" $(CHECK_VERSION); then "$$1" -m venv --clear .venv; exit; fi; }; \
	create_venv "$(PYTHON)"; \
	IFS=:; for directory in $$PATH; do \
	  create_venv "$$directory/python$(PYTHON_VERSION)"; create_venv "$$directory/python3"; \
	done; \
	echo "qapref needs Python $(PYTHON_VERSION), and none on PATH runs. Install it, for example with" \
	  "'uv python install $(PYTHON_VERSION)' or 'pyenv install $(PYTHON_VERSION)', or run 'make PYTHON=/path/to/python'." >&2; \
	exit 1

$(READY): pyproject.toml constraints.txt CITATION.cff
	@$(MAKE) --no-print-directory venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
