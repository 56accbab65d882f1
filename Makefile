PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lint quick test vectors

demo: .venv/core
	$(BIN)/gotp demo

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint tests/js/node_modules
	$(BIN)/pytest -q -n 2 -m "not real"

test: lint tests/js/node_modules
	$(BIN)/pytest

vectors: .venv/core
	$(BIN)/python -m tools.vectors test_vectors --real

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/all: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,torch,train,serve,cluster]'
	touch $@ .venv/core

tests/js/node_modules: tests/js/package-lock.json
	npm ci --prefix tests/js --silent
	touch $@
