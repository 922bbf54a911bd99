"""pairwise.cu itself. The tests of the formula and the loss also run it, on CPU threads."""

import numpy as np
import pytest
import torch

import hcol
from hcol.kernels.distance import cuda
from tests.cuda_tools import lacking
from tests.gpu_work import gpu_work
from tests.kernels.cuda_on_cpu import assert_compiles_cleanly, kernels_in
from tests.kernels.distance.emulation import emulate_gpu
from tests.learn.test_loss import dense_loss
from tests.stats.dependence.distance_backends import REFERENCE, Backend, assert_same, dependent

GPU = Backend("cuda", "auto")
SHAPES = [(np.float32, 1, 1), (np.float64, 1, 1), (np.float32, 1, 3), (np.float64, 8, 8)]


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda s: f"{s[0].__name__}-{s[1]}-{s[2]}")
def test_compiles_with_no_warning_and_no_spill(tmp_path, architecture, shape):
    assert_compiles_cleanly(cuda.SOURCE, cuda.variant(*shape).options(), architecture, tmp_path)


def test_the_widest_points_compile_with_nvrtc_as_cupy_does_it():
    try:
        from cupy.cuda.compiler import _NVRTCProgram
    except ImportError:
        lacking("CuPy is not installed")
    constants = cuda.variant(np.float64, 1, cuda.MAX_DIMENSIONS - 1)
    program = _NVRTCProgram(cuda.SOURCE.read_text("utf-8"), method="cubin")
    cubin, _ = program.compile((*constants.options(), "-arch=sm_90", "--std=c++17"))
    assert all(name.encode() in cubin for name in kernels_in(cuda.SOURCE.read_text("utf-8")))


def test_wider_points_are_refused():
    with pytest.raises(ValueError, match="move them to the CPU"):
        cuda.CudaSums(np.zeros((2, 1)), np.zeros((2, cuda.MAX_DIMENSIONS)), None, None)


def test_the_real_block_sizes_on_cpu_threads(monkeypatch):
    arrays = *dependent(1100, dtype=np.float32), np.arange(1100) % 11 == 0
    expected = REFERENCE.run(hcol.DisCoLoss(), *arrays)
    emulate_gpu(monkeypatch, small_blocks=False)
    monkeypatch.setattr(cuda, "_BLOCKS", 4)
    assert_same(REFERENCE.run(hcol.DisCoLoss(), *arrays), expected, 1e-5)


def test_float32_sums_stay_accurate_on_tied_data(monkeypatch):
    # This error does not shrink with n, and R² of a million independent rows is only 2e-6.
    rng = np.random.default_rng(0)
    x, y = (np.float32(step * rng.integers(0, 3, 2000)) for step in (0.37, 0.11))
    arrays = x, y, rng.choice([0.1, 0.37], 2000)
    expected = hcol.distance_correlation(*arrays, squared=True)
    emulate_gpu(monkeypatch, small_blocks=False)
    monkeypatch.setattr(cuda, "_BLOCKS", 1)
    found = hcol.distance_correlation(*map(torch.tensor, arrays), squared=True)
    assert found.item() == pytest.approx(expected, abs=3e-7)


def test_more_than_a_batch_is_grouped_by_sorting_and_summed_on_the_cpu(pair_backend, monkeypatch):
    monkeypatch.setattr(cuda, "BATCH_ROWS", 20)
    monkeypatch.setattr(cuda, "most_pairwise_rows", lambda x, y: 50)
    made, make = [], cuda.CudaSums
    monkeypatch.setattr(cuda, "CudaSums", lambda x, *rest: made.append(len(x)) or make(x, *rest))
    for n in (50, 51):
        arrays = *dependent(n), np.arange(n) % 3
        expected = REFERENCE.run(dense_loss, *arrays)
        assert_same(pair_backend.run(hcol.DisCoLoss(), *arrays), expected)
    assert made == [50] * (pair_backend.name in ("emulated", "cuda"))


@pytest.mark.gpu
@pytest.mark.card
@pytest.mark.parametrize("shape", [*SHAPES, (np.float32, 2, 100)], ids=str)
def test_many_blocks_agree_with_the_cpu_and_give_the_same_bits_again(shape):
    dtype, dx, dy = shape
    arrays = *dependent(9001, dx, dy, dtype), np.arange(9001) % 7 // 3
    first = GPU.run(hcol.DisCoLoss(), *arrays)
    assert_same(GPU.run(hcol.DisCoLoss(), *arrays), first, tolerance=0)
    expected = REFERENCE.run(hcol.DisCoLoss(), *(array.astype(float) for array in arrays))
    assert_same(first, expected, 1e-4 if dtype == np.float32 else 1e-9)


@pytest.mark.gpu
@pytest.mark.card
@pytest.mark.parametrize("method", ["auto", "pairwise"])
def test_a_million_independent_rows_in_float32(method):
    rng = np.random.default_rng(0)
    arrays = rng.random(10**6, np.float32), 125 + 2 * rng.standard_normal(10**6, np.float32)
    expected = REFERENCE.run(hcol.DisCoLoss(), *arrays)
    assert_same(GPU.run(hcol.DisCoLoss(method=method), *arrays), expected, 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["auto", "sorted"])
def test_cupy_arrays_give_a_cupy_scalar(method):
    import cupy

    arrays = dependent(1500)
    value = hcol.distance_covariance(*map(cupy.asarray, arrays), method=method)
    assert isinstance(value, cupy.ndarray) and value.shape == ()
    assert value.item() == pytest.approx(hcol.distance_covariance(*arrays), rel=1e-10)
    with pytest.raises(ValueError, match="different devices"):
        hcol.distance_covariance(cupy.asarray(arrays[0]), arrays[1])


@pytest.mark.gpu
@pytest.mark.parametrize("labels", [None, np.bool_, np.float32])
def test_a_step_is_a_few_launches(labels):
    x, y, weights = dependent(600, dtype=np.float32)
    groups = labels and (np.arange(600) % 2).astype(labels)
    counts = []

    def counted(x, *rest):
        for _ in range(2):  # The first step compiles.
            with gpu_work() as done:
                torch.autograd.grad(hcol.DisCoLoss()(x, *rest), x)
        counts.append(done)
        return hcol.DisCoLoss()(x, *rest)

    GPU.run(lambda x, y, *rest: counted(x, y.detach(), *rest) + 0 * y.sum(), x, y, weights, groups)
    assert 0 < counts[0]["launches"] <= 15 and counts[0]["downloaded"] == 0


@pytest.mark.gpu
@pytest.mark.card
def test_a_step_queues_on_torchs_stream_and_never_waits():
    import cupy

    arrays = *dependent(5000, dtype=np.float32), np.arange(5000) % 2
    expected = REFERENCE.run(hcol.DisCoLoss(), *arrays)[:2]
    x, *rest = (torch.tensor(array, device="cuda") for array in arrays)
    pool_bytes = cupy.get_default_memory_pool().total_bytes()
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # The first step compiles the kernels and fills torch's cache of memory.
        for _ in range(2):
            score = torch.zeros_like(x)
            torch.cuda.synchronize()
            torch.cuda._sleep(2 * 10**9)  # About a second, before which the scores are all zero.
            asleep = stream.record_event()
            score.copy_(x).requires_grad_()
            loss = hcol.DisCoLoss()(score, *rest)
            loss.backward()
            waited = asleep.query()
    stream.synchronize()
    assert not waited
    assert cupy.get_default_memory_pool().total_bytes() <= pool_bytes
    assert_same((loss.item(), score.grad.cpu().numpy()), expected, 1e-4)
