// Sums over all pairs of rows, in O(n) memory. cuda.py compiles and launches these kernels.
//
// The compiler is given REAL (float or double), the dimensions DX and DY, and the geometry:
// THREADS to a block and ROWS to a thread over tiles of TILE columns, and GROUP_THREADS to a block
// in the kernels that pass once over each group.
//
// Rows are taken in the order of their groups. `order` and `bounds` are null for a single group.
// Otherwise row i is the input's row order[i], its group's first row is bounds[i], and one past its
// last is bounds[n + i]. A group's result is then stored once for each of its rows, since the host
// does not know how many groups there are.
//
// There are no atomics: each sum has one order, so each run gives the same bits.

typedef REAL real;
typedef long long Index;

__device__ inline Index lesser(Index a, Index b) { return a < b ? a : b; }
__device__ inline Index given_row(const Index* order, Index i) { return order ? order[i] : i; }

struct Groups {
  const Index* bounds;
  Index n;

  __device__ Index start(Index row) const { return bounds ? bounds[row] : 0; }
  __device__ Index stop(Index row) const { return bounds ? bounds[n + row] : n; }
};

// Sorts rows by their labels, stably: each counts the labels before its own. That is one launch
// where a radix sort is a dozen, and costs less than the sums over pairs that follow.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    arrange(Index n, const Index* labels, Index* order, Index* bounds) {
  __shared__ Index tile[THREADS];
  const Index top = Index(blockIdx.x) * THREADS, row = top + threadIdx.x;
  const Index label = labels[lesser(row, n - 1)];
  int lower = 0, same = 0, same_before = 0;
  for (Index left = 0; left < n; left += THREADS) {
    __syncthreads();
    tile[threadIdx.x] = labels[lesser(left + threadIdx.x, n - 1)];
    __syncthreads();
    if (left == top) {
      same_before = same;
      for (int j = 0; j < int(threadIdx.x); ++j) same_before += tile[j] == label;
    }
    const int width = int(lesser(THREADS, n - left));
#pragma unroll 8
    for (int j = 0; j < width; ++j) {
      lower += tile[j] < label;
      same += tile[j] == label;
    }
  }
  if (row >= n) return;
  const Index place = lower + same_before;
  order[place] = row;
  bounds[place] = lower;
  bounds[n + place] = lower + same;
}

// ---- One block to a group ----

struct Add {
  __device__ double operator()(double a, double b) const { return a + b; }
};
struct Larger {
  __device__ double operator()(double a, double b) const { return a > b ? a : b; }
};

// Every thread gets the block's results. Zero must be the identity of `combine`.
template <class Combine, int COUNT>
__device__ void reduce(double (&values)[COUNT], Combine combine) {
  constexpr int LANES = GROUP_THREADS < 32 ? GROUP_THREADS : 32, WARPS = GROUP_THREADS / LANES;
  __shared__ double of_warps[COUNT][LANES];
  const int lane = threadIdx.x % LANES;
  auto across_lanes = [&](double value) {
#pragma unroll
    for (int step = LANES / 2; step; step /= 2)
      value = combine(value, __shfl_xor_sync(0xffffffff, value, step));
    return value;
  };
  __syncthreads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) {
    const double of_warp = across_lanes(values[k]);
    if (lane == 0) of_warps[k][threadIdx.x / LANES] = of_warp;
  }
  __syncthreads();
#pragma unroll
  for (int k = 0; k < COUNT; ++k) values[k] = across_lanes(lane < WARPS ? of_warps[k][lane] : 0);
}

template <class Combine>
__device__ double reduce(double value, Combine combine) {
  double values[] = {value};
  reduce(values, combine);
  return values[0];
}

// Visits, with the whole block, each group that starts among the block's GROUP_THREADS rows.
struct OwnedGroup {
  Groups groups;
  Index start, stop, limit;

  __device__ OwnedGroup(const Index* bounds, Index n) : groups{bounds, n} {
    const Index row = Index(blockIdx.x) * GROUP_THREADS;
    limit = lesser(row + GROUP_THREADS, n);
    stop = groups.start(row) == row ? row : groups.stop(row);
  }

  __device__ bool next() {
    start = stop;
    if (start >= limit) return false;
    stop = groups.stop(start);
    return true;
  }

  // Row k of `results`, which is n wide with groups and 1 wide without.
  __device__ void store(double* results, int k, double value) const {
    if (groups.bounds) {
      for (Index i = start + threadIdx.x; i < stop; i += GROUP_THREADS)
        results[k * groups.n + i] = value;
    } else if (threadIdx.x == 0) {
      results[k] = value;
    }
  }
};

#define FOR_ROWS(i, group) \
  for (Index i = group.start + threadIdx.x; i < group.stop; i += GROUP_THREADS)

// Divides by a power of two so that the values span about 1, and returns it. A row of no weight
// may hold any placeholder, so it takes the values of the row `counted`.
template <int D>
__device__ double rescale_points(const OwnedGroup& group, const Index* __restrict__ order,
                                 const real* __restrict__ points, const double* __restrict__ w,
                                 Index counted, real* __restrict__ scaled) {
  const real* origin = points + given_row(order, counted) * D;
  double span = 0;
  FOR_ROWS(i, group) {
    const real* point = points + given_row(order, i) * D;
    for (int k = 0; k < D; ++k) {
      const double half_step = 0.5 * point[k] - 0.5 * origin[k];
      if (w[i] > 0) span = fmax(span, fabs(half_step));
    }
  }
  span = reduce(span, Larger());
  const double factor = span > 0 ? ldexp(1.0, -ilogb(fmin(fmax(span, 1e-300), 1e300)) - 1) : 1.0;
  FOR_ROWS(i, group) {
    const real* point = w[i] == 0 ? origin : points + given_row(order, i) * D;
    for (int k = 0; k < D; ++k) scaled[i * D + k] = real(point[k] * factor);
  }
  return 1 / factor;
}

// Puts the rows in order, and scales x, y and the weights as `PairSums` describes. The weights are
// `floats` or `doubles`, or both are null. `units` has 2 rows.
extern "C" __global__ void __launch_bounds__(GROUP_THREADS, 1)
    rescale(Index n, const Index* bounds, const Index* order, const real* x, const real* y,
            const float* floats, const double* doubles, real* scaled_x, real* scaled_y,
            double* __restrict__ w, double* units) {
  for (OwnedGroup group(bounds, n); group.next();) {
    double largest = 0, offset = 0;
    FOR_ROWS(i, group) {
      const Index row = given_row(order, i);
      w[i] = floats ? floats[row] : doubles ? doubles[row] : 1.0;
      largest = fmax(largest, w[i]);
    }
    largest = reduce(largest, Larger());
    FOR_ROWS(i, group) {
      // Every sum must see the same weights, or the terms of V^2 will not cancel.
      w[i] = real(w[i] / (largest > 0 ? largest : 1.0));
      if (w[i] > 0) offset = double(i - group.start);
    }
    const Index counted = group.start + Index(reduce(offset, Larger()));
    group.store(units, 0, rescale_points<DX>(group, order, x, w, counted, scaled_x));
    group.store(units, 1, rescale_points<DY>(group, order, y, w, counted, scaled_y));
  }
}

// Fills in sum_j w_j (x_i - x_j), of shape (D, n), and returns sum_ij w_i w_j |x_i - x_j|^2.
template <int D>
__device__ double spread_points(const OwnedGroup& group, const real* __restrict__ points,
                                const double* __restrict__ w, double total,
                                double* __restrict__ steps) {
  double squares = 0;
#pragma unroll 1
  for (int k = 0; k < D; ++k) {
    // Measured from one of the values, a constant column gives exactly zero.
    const double origin = points[group.start * D + k];
    double mean = 0;
    FOR_ROWS(i, group) mean += w[i] * (points[i * D + k] - origin);
    mean = reduce(mean, Add()) / (total > 0 ? total : 1.0);
    FOR_ROWS(i, group) {
      const double deviation = (points[i * D + k] - origin) - mean;
      steps[k * group.groups.n + i] = total * deviation;
      squares += w[i] * deviation * deviation;
    }
  }
  return 2 * total * reduce(squares, Add());
}

// The sums over pairs that have a closed form, for x and for y. `squares` has 2 rows.
extern "C" __global__ void __launch_bounds__(GROUP_THREADS, 1)
    spread(Index n, const Index* bounds, const real* x, const real* y, const double* w,
           double* x_steps, double* y_steps, double* squares) {
  for (OwnedGroup group(bounds, n); group.next();) {
    double total = 0;
    FOR_ROWS(i, group) total += w[i];
    total = reduce(total, Add());
    group.store(squares, 0, spread_points<DX>(group, x, w, total, x_steps));
    group.store(squares, 1, spread_points<DY>(group, y, w, total, y_steps));
  }
}

// sum_i u_i times 1, a_i, b_i, a_i^2, a_i b_i, b_i^2 and c_i: the 7 rows of `results`. `rows` holds
// a, b and c.
extern "C" __global__ void __launch_bounds__(GROUP_THREADS, 1)
    moments(Index n, const Index* bounds, const double* u, const double* rows, double* results) {
  const double *a = rows, *b = rows + n, *c = rows + 2 * n;
  for (OwnedGroup group(bounds, n); group.next();) {
    double sums[7] = {};
    FOR_ROWS(i, group) {
      const double ua = u[i] * a[i], ub = u[i] * b[i];
      sums[0] += u[i];
      sums[1] += ua;
      sums[2] += ub;
      sums[3] += ua * a[i];
      sums[4] += ua * b[i];
      sums[5] += ub * b[i];
      sums[6] += u[i] * c[i];
    }
    reduce(sums, Add());
#pragma unroll
    for (int k = 0; k < 7; ++k) group.store(results, k, sums[k]);
  }
}

// Adds up a value of each group, with a single block, into `as_float` or `as_double`.
extern "C" __global__ void __launch_bounds__(GROUP_THREADS, 1)
    add_groups(Index n, const Index* bounds, const double* values, float* as_float,
               double* as_double) {
  double sum = 0;
  for (Index i = threadIdx.x; i < (bounds ? n : 1); i += GROUP_THREADS)
    if (!bounds || bounds[i] == i) sum += values[i];
  sum = reduce(sum, Add());
  if (threadIdx.x == 0) as_float ? *as_float = float(sum) : *as_double = sum;
}

// ---- Pairs ----

// Tied data add the same number again and again, whose rounding errors do not cancel. Short runs,
// added up in their turn, keep that error several times smaller than one sum over a tile would.
constexpr int RUN = TILE < 16 ? TILE : 16;
constexpr int COLUMNS_AT_ONCE = DX + DY == 2 ? RUN : ROWS > 1 ? 2 : 1;
static_assert(TILE % RUN == 0, "a tile holds whole runs");

// In one dimension and float32, a single 16-byte load from shared memory.
struct alignas(16) Point {
  real x[DX], y[DY], w, p;
};

struct Points {
  const real *x, *y;
  const double *w, *p;

  __device__ Point operator[](Index i) const {
    Point point;
#pragma unroll
    for (int k = 0; k < DX; ++k) point.x[k] = x[i * DX + k];
#pragma unroll
    for (int k = 0; k < DY; ++k) point.y[k] = y[i * DY + k];
    point.w = real(w[i]);
    point.p = p ? real(p[i]) : real(0);
    return point;
  }
};

template <int D>
__device__ real squared_distance(const real (&here)[D], const real (&there)[D]) {
  real sum = 0;
#pragma unroll
  for (int k = 0; k < D; ++k) sum += (here[k] - there[k]) * (here[k] - there[k]);
  return sum;
}

template <int D>
__device__ real distance(const real (&here)[D], const real (&there)[D]) {
  return D == 1 ? fabs(here[0] - there[0]) : sqrt(squared_distance(here, there));
}

// w_j times a_ij, b_ij and a_ij b_ij.
struct Distances {
  static constexpr int OUTPUTS = 3;

  __device__ static void add(const Point& i, const Point& j, real (&sums)[OUTPUTS]) {
    const real a = distance(i.x, j.x), wb = j.w * distance(i.y, j.y);
    sums[0] += j.w * a;
    sums[1] += wb;
    sums[2] += a * wb;
  }
};

// w_j (b_ij + p_i + p_j) (x_i - x_j) / a_ij, and nothing for a tie.
struct Pulls {
  static constexpr int OUTPUTS = DX;

  __device__ static void add(const Point& i, const Point& j, real (&sums)[OUTPUTS]) {
    const real strength = distance(i.y, j.y) + (i.p + j.p);
    if (DX == 1) {
      const real step = i.x[0] - j.x[0];
      if (step != 0) sums[0] += strength * copysign(j.w, step);
    } else {
      const real squared = squared_distance(i.x, j.x);
      const real ratio = squared > 0 ? j.w * strength * rsqrt(squared) : real(0);
#pragma unroll
      for (int k = 0; k < DX; ++k) sums[k] += ratio * (i.x[k] - j.x[k]);
    }
  }
};

template <class Sum, class Part, int OUTPUTS>
__device__ void accumulate(Sum (&sums)[ROWS][OUTPUTS], const Part (&parts)[ROWS][OUTPUTS]) {
#pragma unroll
  for (int r = 0; r < ROWS; ++r) {
#pragma unroll
    for (int k = 0; k < OUTPUTS; ++k) sums[r][k] += parts[r][k];
  }
}

// Adds `Term` over the columns from `left` on, TILE of them or up to `stop`. Sums are in `real`
// within the tile, and in double across tiles.
template <class Term>
__device__ void add_tile(const Points& points, Index left, Index stop, const Point (&rows)[ROWS],
                         double (&sums)[ROWS][Term::OUTPUTS]) {
  __shared__ Point tile[TILE];
  const int width = int(lesser(TILE, stop - left));
  __syncthreads();
  for (int j = threadIdx.x; j < TILE; j += THREADS) {
    // The last run is filled up with columns of no weight.
    Point column = points[lesser(left + j, stop - 1)];
    if (j >= width) column.w = 0;
    tile[j] = column;
  }
  __syncthreads();

  real tile_sums[ROWS][Term::OUTPUTS] = {};
#pragma unroll 1
  for (int run = 0; run < width; run += RUN) {
    real run_sums[ROWS][Term::OUTPUTS] = {};
#pragma unroll COLUMNS_AT_ONCE
    for (int j = 0; j < RUN; ++j) {
      const Point column = tile[run + j];
#pragma unroll
      for (int r = 0; r < ROWS; ++r) Term::add(rows[r], column, run_sums[r]);
    }
    accumulate(tile_sums, run_sums);
  }
  accumulate(sums, tile_sums);
}

// Sums `Term` over the columns j in the group of each row i. blockIdx.x picks THREADS * ROWS rows.
// blockIdx.y takes every gridDim.y-th tile, so that a small n still fills the device.
// `keep(i, k, sum)` stores this share of row i's k-th sum.
template <class Term, class Keep>
__device__ void sum_over_columns(const Groups groups, const Points points, Keep keep) {
  constexpr int OUTPUTS = Term::OUTPUTS;
  const Index top = Index(blockIdx.x) * (THREADS * ROWS);
  const Index bottom = lesser(top + THREADS * ROWS, groups.n);
  const Index share = blockIdx.y, shares = gridDim.y;

  Point rows[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; ++r)
    rows[r] = points[lesser(top + r * THREADS + threadIdx.x, bottom - 1)];

  // All the block's rows meet the columns of each group among them, and only that group's rows
  // keep the result. So the inner loop needs no mask, and every thread reaches every barrier.
  for (Index row = top; row < bottom; row = groups.stop(row)) {
    const Index start = groups.start(row), stop = groups.stop(row);
    double sums[ROWS][OUTPUTS] = {};
    for (Index left = start + share * TILE; left < stop; left += shares * TILE)
      add_tile<Term>(points, left, stop, rows, sums);
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      const Index i = top + r * THREADS + threadIdx.x;
      if (i < start || i >= stop) continue;
#pragma unroll
      for (int k = 0; k < OUTPUTS; ++k) keep(i, k, sums[r][k]);
    }
  }
}

// `parts` has shape (gridDim.y, 3, n).
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    row_sums(Index n, const Index* bounds, const real* x, const real* y, const double* w,
             double* parts) {
  auto keep = [&](Index i, int k, double sum) { parts[(blockIdx.y * 3 + k) * n + i] = sum; };
  sum_over_columns<Distances>({bounds, n}, {x, y, w, nullptr}, keep);
}

// `PairSums.gradient`, whose scale, self_factor and p are the rows of `terms`. `parts` has shape
// (gridDim.y, n, DX), in the input's order.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    row_pulls(Index n, const Index* bounds, const real* x, const real* y, const double* w,
              const Index* order, const double* terms, const double* steps, double* parts) {
  auto keep = [&](Index i, int k, double sum) {
    if (blockIdx.y == 0) sum += terms[n + i] * steps[k * n + i];
    parts[(blockIdx.y * n + given_row(order, i)) * DX + k] = terms[i] * w[i] * sum;
  };
  sum_over_columns<Pulls>({bounds, n}, {x, y, w, terms + 2 * n}, keep);
}
