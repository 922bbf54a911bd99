# `make demo` and `make test` set up their own virtual environment.
VENV ?= .venv
PYTHON ?= $(VENV)/bin/python
OUT ?= out/hmumu

.PHONY: demo test lint bench reference cluster-check

demo: $(VENV)/.sim
	$(PYTHON) -m hcol run hmumu --out "$(OUT)"

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup

lint: $(VENV)/.dev
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

# Two peers are in no extra. One that cannot be installed is shown as not run.
bench: $(VENV)/.bench
	-$(PYTHON) -m pip install --quiet --no-deps --constraint constraints.txt weaver-core
	-$(PYTHON) -m pip install --quiet --constraint constraints.txt jax
	$(PYTHON) -m bench $(ROWS)

# As root, with the programs that docs/clusters.md lists. It has a network and a table of processes
# of its own, so nothing that it starts can be reached from outside, or outlive it.
cluster-check: $(VENV)/.dev
	OMP_NUM_THREADS=1 unshare --net --mount-proc --pid --fork --kill-child sh -c \
		'ip link set lo up && $(PYTHON) -m pytest $(or $(CHECKS),tests/sites/check_*.py)'

reference: $(VENV)/.dev
	$(PYTHON) docs/reference/generate.py

$(VENV)/bin/python:
	python3 -m venv $(VENV)

# A stamp for each extra that has been installed.
$(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[$*]"
	touch $@

include gpu.mk
