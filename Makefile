PYTHON ?= python3
VENV ?= .venv
# The version behind the published figures. Any from 2.10 on works: make test TORCH=torch==2.10.0
TORCH ?= torch==2.13.0
EXTRAS ?= test
BIN := $(VENV)/bin

.PHONY: lab demo test lint viewer docs benchmarks

# In most containers the only user is root.
lab: $(VENV)/.has-lab
	$(BIN)/jupyter lab --allow-root notebooks/01-tour.ipynb

demo: $(VENV)/.has-lab
	$(BIN)/python notebooks/demo.py

test: $(VENV)/.has-$(EXTRAS)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(TESTS)

lint: $(VENV)/.has-test inspector/viewer/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	cd inspector/viewer && npm run lint && npm run typecheck

viewer: inspector/viewer/node_modules
	cd inspector/viewer && npm run build

docs: $(VENV)/.has-test
	$(BIN)/sphinx-build --fail-on-warning docs build/docs

benchmarks: $(VENV)/.has-benchmarks
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[$*]"
	touch $@

inspector/viewer/node_modules: inspector/viewer/package-lock.json
	cd inspector/viewer && npm ci
	touch $@
