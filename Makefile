PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench check-gpu

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]" $(PIP_ARGS)
	touch $@

demo: install
	$(BIN)/onetake demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(PYTEST_ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python benchmarks/speed.py $(BENCH_ARGS)
	$(BIN)/python benchmarks/stages.py $(BENCH_ARGS)

check-gpu: install
	PYTHON=$(BIN)/python scripts/check_gpu.sh $(CLIPS)
