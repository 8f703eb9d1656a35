# Everything here needs only Python 3.11+ and make, except the targets that say "rig".
PYTHON ?= python3
BIN := .venv/bin
RIG := tests/rig/rocm-root run

.PHONY: run test lint setup rig test-field test-rig test-slow test-gpu bench bench-cli

run: setup ## Detect, resolve, build and validate the smoke kernel
	$(BIN)/gfxsmith install split-qkv $(ARGS)

test: setup ## The quick tests
	$(BIN)/pytest -n auto $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for recipe in recipes/*/; do \
	    ! ls $$recipe*.py >/dev/null 2>&1 || MYPYPATH=$$recipe $(BIN)/mypy $$recipe*.py || exit; \
	done
	$(BIN)/lint-imports

test-field: setup ## Detection over recorded machines; FIELD_DATA names the folder
	$(BIN)/pytest -m field $(ARGS)

test-rig: rig ## Tests that need a real hipcc or torch (rig; as root on Debian)
	$(RIG) $(BIN)/pytest -n auto --dist loadfile -m "(rig or torch) and not slow" $(ARGS)

test-slow: rig ## Long real builds (rig); pick one with ARGS="-k NAME"
	$(RIG) $(BIN)/pytest -m slow -rP --durations=0 $(ARGS)

test-gpu: setup ## Tests that need an AMD GPU
	$(BIN)/pytest -m gpu $(ARGS)

bench: rig ## The flash-attention CK build against upstream's (rig; over an hour of CPU)
	$(RIG) $(BIN)/python -m benchmarks.ck_build $(ARGS)

bench-cli: setup ## Start-up time and memory of the commands
	$(BIN)/python -m benchmarks.commands $(ARGS)

setup: .venv/.ready

rig: setup
	tests/rig/prepare

.venv/.ready: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gfxsmith needs Python 3.11 or later: run make PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "uv>=0.13,<0.14"
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[test,lint]"
	@touch $@
