// Sums gradients and hessians by group. In ordered boosting a group is a leaf of one model.
//
// Shapes:  derivatives and groups [tree][row_count]; factors [row_count], which are 0 outside the
//          sample (null means 1); totals [group][GROUP_WORDS], zeroed. The groups come in runs of
//          run_length, and along the rows the run never falls.
// Threads: one block per chunk of rows and tree.
// Order:   a group's units come from the maximum of its exponents, and its sums are of integers.
//
// Each group has its own fixed point, as wide as the limb rule's widest. So an outlier costs other
// groups no digits, and no row has any effect, even by rounding, on a group that lacks it.

#include "arithmetic.cuh"
#include "threads.cuh"

// A group's words: two exponents, the sums of gradients and of hessians, and the count.
constexpr int GROUP_WORDS = 5, FIRST_SUM = 2, COUNT = 4;
// A block gathers so many groups in shared memory. Later ones are too many to be contended.
constexpr int WINDOW = 1024;
static_assert(CHUNK_ROWS < FLUSH_ROWS, "a chunk's limbs add up within an int");

// The first group of the run in which the block's chunk begins.
__device__ __forceinline__ int window_start(const int* groups, int row_count, int run_length) {
  return groups[(i64)blockIdx.y * row_count + (i64)blockIdx.x * CHUNK_ROWS] / run_length *
         run_length;
}

// Calls visit(group, kind, value) for this thread's sampled gradients (kind 0) and hessians (1).
template <class Visit>
__device__ __forceinline__ void visit_chunk(const double2* derivatives, const int* groups,
                                            const double* factors, int row_count, Visit visit) {
  const i64 first = (i64)blockIdx.x * CHUNK_ROWS, tree_start = (i64)blockIdx.y * row_count;
  const i64 end = min(first + CHUNK_ROWS, (i64)row_count);
  for (i64 row = first + threadIdx.x; row < end; row += blockDim.x) {
    const double factor = factors ? factors[row] : 1.0;
    if (factor == 0.0) continue;
    const double2 pair = derivatives[tree_start + row];
    const i64 group = groups[tree_start + row];
    visit(group, 0, pair.x * factor);
    visit(group, 1, pair.y * factor);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
find_group_exponents(const double2* __restrict__ derivatives, const int* __restrict__ groups,
                     const double* __restrict__ factors, int row_count, int run_length,
                     i64* totals) {
  __shared__ int largest[2 * WINDOW];
  const i64 start = window_start(groups, row_count, run_length);
  for (int i = threadIdx.x; i < 2 * WINDOW; i += blockDim.x) largest[i] = 0;
  __syncthreads();
  visit_chunk(derivatives, groups, factors, row_count, [&](i64 group, int kind, double value) {
    if (group - start < WINDOW) {
      atomicMax(&largest[kind * WINDOW + group - start], biased_exponent(value));
    } else {
      atomicMax(&totals[group * GROUP_WORDS + kind], (i64)biased_exponent(value));
    }
  });
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * WINDOW; i += blockDim.x) {
    if (!largest[i]) continue;
    atomicMax(&totals[(start + i % WINDOW) * GROUP_WORDS + i / WINDOW], (i64)largest[i]);
  }
}

// Shared sums are cut into limbs, since only 32-bit shared atomics are native.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
sum_groups(const double2* __restrict__ derivatives, const int* __restrict__ groups,
           const double* __restrict__ factors, int row_count, int run_length, int max_bits,
           i64* totals) {
  __shared__ int limbs[2 * MAX_LIMBS * WINDOW];
  __shared__ int counts[WINDOW];
  const i64 start = window_start(groups, row_count, run_length);
  for (int i = threadIdx.x; i < 2 * MAX_LIMBS * WINDOW; i += blockDim.x) limbs[i] = 0;
  for (int i = threadIdx.x; i < WINDOW; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  visit_chunk(derivatives, groups, factors, row_count, [&](i64 group, int kind, double value) {
    i64* own = totals + group * GROUP_WORDS;
    const int unit_exponent = max((int)own[kind] - EXPONENT_BIAS + 1 - max_bits, MIN_UNIT_EXPONENT);
    const i64 units = __double2ll_rn(value * power_of_two(-unit_exponent));
    if (group - start >= WINDOW) {
      add_atomically(&own[FIRST_SUM + kind], units);
      if (kind == 0) add_atomically(&own[COUNT], 1);
      return;
    }
#pragma unroll
    for (int limb = 0; limb < MAX_LIMBS; ++limb) {
      const i64 rest = units >> limb * LIMB_BITS;  // the last limb keeps the sign
      const int digits = (int)(limb == MAX_LIMBS - 1 ? rest : rest & ((1 << LIMB_BITS) - 1));
      atomicAdd(&limbs[(kind * MAX_LIMBS + limb) * WINDOW + group - start], digits);
    }
    if (kind == 0) atomicAdd(&counts[group - start], 1);
  });
  __syncthreads();
  for (int i = threadIdx.x; i < WINDOW; i += blockDim.x) {
    if (!counts[i]) continue;
    i64* own = totals + (start + i) * GROUP_WORDS;
    for (int kind = 0; kind < 2; ++kind) {
      i64 sum = 0;
      for (int limb = 0; limb < MAX_LIMBS; ++limb) {
        sum += limbs[(kind * MAX_LIMBS + limb) * WINDOW + i] * (1LL << limb * LIMB_BITS);
      }
      add_atomically(&own[FIRST_SUM + kind], sum);
    }
    add_atomically(&own[COUNT], counts[i]);
  }
}
