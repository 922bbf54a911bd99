# `make gpu-check` runs everything that needs a GPU. It installs nothing: give it any environment
# with NumPy, numba, CuPy, torch and pytest, as in `make gpu-check PYTHON=python3`.
SANITIZER ?= compute-sanitizer
GPU_ROWS = $(basename $(notdir $(wildcard bench/rows/gpu_*.py)))

.PHONY: gpu-check

gpu-check: export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/processors$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	$(PYTHON) -m tests.require_gpu
	$(PYTHON) -m pytest -m gpu
	$(SANITIZER) --tool memcheck --error-exitcode 1 $(PYTHON) -m tests.kernels.distance.launch_all
	$(SANITIZER) --tool racecheck --error-exitcode 1 $(PYTHON) -m tests.kernels.distance.launch_all
	$(PYTHON) -m bench $(GPU_ROWS)
