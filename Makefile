PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-gpu lint schemas

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/rolloutbench run protocol-3 --method tailsieve --seeds 6 --set data.eval_limit=128

test: install
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

test-slow: install
	$(BIN)/pytest -n 2 --dist loadfile -m slow

test-gpu: install
	$(BIN)/pytest tests/gpu -rs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

schemas: install
	for name in summary show compare compose check explore simulate list doctor; do \
	  $(BIN)/rolloutbench schema $$name > docs/schemas/$$name.json || exit; \
	done
