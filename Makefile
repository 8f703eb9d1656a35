# Everything here needs only Python 3.11+ and make, except the targets that say "rig".
PYTHON ?= python3
BIN := .venv/bin
RIG := tests/rig/rocm-root run
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --editable
LEAVE_OUT := slow
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint setup rig test-long test-field test-rig test-slow test-gpu bench bench-cli bench-extensions generated

run: .venv/.product ## Detect, resolve, build and validate the smoke kernel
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

test-long: setup ## Whole installs, servers and faults (as root on Debian)
	$(BIN)/pytest -n auto --dist worksteal -m "(long or root) and not (field or rig or torch or $(LEAVE_OUT))" $(ARGS)

test-field: setup ## Detection over recorded machines; FIELD_DATA names the directory
	$(BIN)/pytest -m field -rs $(ARGS)

test-rig: rig ## Tests that need a real hipcc or torch (rig; as root on Debian)
	$(RIG) $(BIN)/pytest -n auto --dist loadfile -m "(rig or torch) and not ($(LEAVE_OUT))" $(ARGS)

test-slow: setup ## Long real builds (rig); pick one with ARGS="-k NAME", and a compiler with CLANG=24
	tests/rig/prepare slow
	$(RIG) $(BIN)/pytest -m slow -rP --durations=0 $(ARGS)

test-gpu: .venv/.product ## On an AMD GPU: install, run every check, and write gpu-report/
	mkdir -p gpu-report
	-$(BIN)/gfxsmith doctor --report gpu-report/doctor.md
	$(BIN)/gfxsmith install $(or $(ARGS),torch triton causal-conv1d) --strict --require gpu \
	    --env gpu-report/env --markdown gpu-report/checks.md
	$(BIN)/gfxsmith verify --require gpu --env gpu-report/env --markdown gpu-report/checks.md

bench: setup ## The flash-attention CK build against upstream's (rig; over an hour of CPU)
	tests/rig/prepare slow
	$(RIG) $(BIN)/python -m benchmarks.ck_build $(ARGS)

bench-extensions: rig ## Three CUDA extensions against pip's build (rig; over an hour of CPU)
	$(RIG) $(BIN)/python -m benchmarks.extensions $(ARGS)

bench-cli: setup ## Time and memory of the commands
	$(BIN)/python -m benchmarks.commands $(ARGS)

generated: setup ## The recipes' JSON Schema, and the tables in docs/components.md
	$(BIN)/gfxsmith recipe schema > recipes/recipe.schema.json
	$(BIN)/python -m tests.catalog.support_page

setup: .venv/.ready

rig: setup
	tests/rig/prepare

.venv/.product: pyproject.toml
	$(PYTHON) installer/bootstrap.py .venv
	$(INSTALL) .
	@touch $@

.venv/.ready: .venv/.product
	$(INSTALL) ".[test,lint]"
	@touch $@
