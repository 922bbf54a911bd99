# `make gpu-check` runs everything that needs a GPU. It installs nothing: give it any environment
# with NumPy, numba, CuPy, torch and pytest, as in `make gpu-check PYTHON=python3`.
SANITIZER ?= compute-sanitizer
GPU_ROWS = $(basename $(notdir $(wildcard bench/rows/gpu_*.py)))
GPU_PARTS = gpu-tests gpu-memcheck gpu-racecheck gpu-bench

.PHONY: gpu-check gpu-emulated $(GPU_PARTS)

gpu-check $(GPU_PARTS): export PYTHONPATH := $(CURDIR)/src:$(CURDIR)/processors$(if $(PYTHONPATH),:$(PYTHONPATH))

# Time on a GPU is scarce, so a part that fails does not stop the others.
gpu-check:
	$(PYTHON) -m tests.require_gpu
	$(MAKE) --keep-going --jobs=1 $(GPU_PARTS)

gpu-tests:
	$(PYTHON) -m pytest -m gpu tests

# CUDA's Python libraries probe the driver with calls that may fail. A real failure raises.
gpu-memcheck gpu-racecheck: gpu-%:
	$(SANITIZER) --tool $* --report-api-errors no --error-exitcode 1 \
		$(PYTHON) -m tests.kernels.launch_all

# With no GPU, most of the same tests run on the emulator in the folder HCOL_GPU_EMULATOR.
gpu-emulated:
	OMP_NUM_THREADS=1 $(PYTHON) -m pytest --numprocesses auto --maxprocesses 8 \
		-p tests.emulated_gpu -m gpu tests

gpu-bench:
	$(PYTHON) -m bench $(GPU_ROWS)
