PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test bench peers

demo: $(VENV)/.stats
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

# Rivals for the benchmark, in an environment of their own.
peers:
	micromamba create -y -p $(CURDIR)/.peers -c conda-forge python=3.12 pip r-conquer r-quantreg
	.peers/bin/pip install quantes cvxopt pinball-qr statsmodels scikit-learn skglm rehline cvxpy

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
