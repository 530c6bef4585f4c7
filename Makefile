PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-gpu lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/rolloutbench run protocol-3 --method tailsieve --seeds 6 --set data.eval_limit=128

test: install
	$(BIN)/pytest -n 2 --dist loadfile

test-gpu: install
	$(BIN)/pytest tests/gpu -rs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
