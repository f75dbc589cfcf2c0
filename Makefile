PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# A lab starts many processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo checkout leasing test test-slow test-lowest lint install

demo: $(VENV)/installed
	$(BIN)/sagalab demo

checkout: $(VENV)/installed-dev
	PYTHONPATH=examples $(BIN)/python -P -m checkout

leasing: $(VENV)/installed-dev
	PYTHONPATH=examples $(BIN)/python -P -m leasing

test: lint
	$(BIN)/pytest -n 4 --dist worksteal -m 'not slow'

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest -m slow

test-lowest:
	sh .ci/lowest $(PYTHON)

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

$(BIN)/pip:
	sh .ci/venv $(PYTHON) $(VENV)
