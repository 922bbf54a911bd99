// Each particle's K nearest neighbours within its event, as neighbours.py defines them.
//
// A block takes one event, THREADS particles at a time. Each thread meets COLUMNS others at once,
// so that one read of its own coordinate from shared memory serves that many pairs.

typedef long long Index;

constexpr int COLUMNS = 32, AXES = 32;

__device__ inline Index clamped(Index value, Index least, Index most) {
  return value < least ? least : value > most ? most : value;
}

// Axes `first` onwards of `count` particles, turned on their side. The rest of the tile is zero.
template <int ROWS, int PITCH>
__device__ void load_tile(const float* __restrict__ points, int count, int dimensions, int first,
                          int axes, float (&tile)[AXES][PITCH]) {
  for (int place = threadIdx.x; place < ROWS * axes; place += THREADS) {
    const int row = axes == AXES ? place / AXES : place / axes, axis = place - row * axes;
    tile[axis][row] = row < count ? points[Index(row) * dimensions + first + axis] : 0.0f;
  }
}

// `points` has shape (n, dimensions), and `found` (n, K).
extern "C" __global__ void __launch_bounds__(THREADS)
    search(Index n, Index dimensions, const float* __restrict__ points,
           const Index* __restrict__ offsets, Index* __restrict__ found) {
  // Rows are padded so that a warp's writes fall into different banks.
  __shared__ float mine[AXES][THREADS + 1];
  alignas(16) __shared__ float others[AXES][COLUMNS + 4];
  static_assert(COLUMNS <= AXES, "the distances take the place of the coordinates");
  // The host does not check the offsets, since it would have to wait for them.
  const Index begin = clamped(offsets[blockIdx.x], 0, n);
  const int size = int(clamped(offsets[blockIdx.x + 1], begin, n) - begin);
  const int thread = threadIdx.x, d = int(dimensions);
  points += begin * d;

  for (int top = 0; top < size; top += THREADS) {
    float nearest[K];  // They start at infinity.
    int which[K];
#pragma unroll
    for (int slot = 0; slot < K; ++slot) nearest[slot] = __int_as_float(0x7f800000), which[slot] = -1;

    for (int left = 0; left < size; left += COLUMNS) {
      float distances[COLUMNS] = {};
      for (int first = 0; first < d; first += AXES) {
        const int axes = d - first < AXES ? d - first : AXES;
        __syncthreads();
        load_tile<THREADS>(points + Index(top) * d, size - top, d, first, axes, mine);
        load_tile<COLUMNS>(points + Index(left) * d, size - left, d, first, axes, others);
        __syncthreads();
        for (int axis = 0; axis < axes; ++axis) {
          const float here = mine[axis][thread];
#pragma unroll
          for (int j = 0; j < COLUMNS; ++j) {
            const float gap = here - others[axis][j];
            distances[j] += gap * gap;
          }
        }
      }
      // A loop that is not unrolled cannot index registers. Only this thread reads this column.
#pragma unroll
      for (int j = 0; j < COLUMNS; ++j) mine[j][thread] = distances[j];
#pragma unroll 1
      for (int j = 0; j < COLUMNS && left + j < size; ++j) {
        const float distance = mine[j][thread];
        if (left + j == top + thread || !(distance < nearest[K - 1])) continue;
#pragma unroll
        for (int slot = K - 1; slot >= 0; --slot) {
          const int before = slot ? slot - 1 : 0;
          const bool shifts = slot && distance < nearest[before];
          if (distance < nearest[slot]) {
            which[slot] = shifts ? which[before] : left + j;
            nearest[slot] = shifts ? nearest[before] : distance;
          }
        }
      }
    }
    if (top + thread < size) {
#pragma unroll
      for (int slot = 0; slot < K; ++slot)
        found[(begin + top + thread) * K + slot] = which[slot] < 0 ? n : begin + which[slot];
    }
  }
}
