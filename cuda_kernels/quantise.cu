// Turns the sample's gradients and hessians into fixed point, at a width chosen for each tree.
//
// The width depends on all the rows, but it is seldom another than the last tree's. So
// count_exponents also quantises at that width, and quantise_rows has work only if it changed.
//
// Shapes:  the derivatives as in gradients.cu; exponent_counts [tree][2][EXPONENT_VALUES]; scales,
//          totals, guesses [tree]; limbs, as (gradient, hessian), and row_buffers as in rows.cuh.
//          `whole_sample` tallies the sample of all workers, and is `sample` if there is one.
//          Tree t of a batch fits output first_output + t.
// Threads: one per sampled row and tree, except choose_scales, which has one block per tree.
// Order:   the width depends on integer counts alone, and the totals are integer sums.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"
#include "derivatives.cuh"
#include "rows.cuh"

// Calls visit(position, row, gradient, hessian) for this thread's share of the sample, which is
// every row if `sample_rows` is null. Drawn rows are amplified to stand for all that were not kept.
template <class Visit>
__device__ __forceinline__ void visit_sample(const DerivativeSource& source, int output,
                                             const Sample* sample, const Sample* whole_sample,
                                             int total_rows, const int* sample_rows,
                                             const u8* amplified, Visit visit) {
  const int size = tally_low(sample->tally), kept = tally_high(whole_sample->tally);
  const int drawn = tally_low(whole_sample->tally) - kept;
  const double amplification = (double)(total_rows - kept) / (double)max(drawn, 1);
  const auto row_at = [&](u32 position) { return sample_rows ? sample_rows[position] : position; };
  const u32 stride = (u32)threads_in_grid();
  u32 position = (u32)thread_in_grid();
  if (position >= size) return;
  int next_row = row_at(position);
  RowInputs next = source.load(output, next_row);
  for (; position < size; position += stride) {
    const int row = next_row;
    const RowInputs inputs = next;
    if (position + stride < size) {
      next_row = row_at(position + stride);
      next = source.load(output, next_row);
    }
    const double factor = drawn > 0 && amplified[position] ? amplification : 1.0;
    const double2 pair = source.finish(output, inputs);
    visit(position, row, pair.x * factor, pair.y * factor);
  }
}

// A wrong guess of the unit can put a value far out of range, so it is clamped as a float.
__device__ __forceinline__ i64 to_units(double magnitude, double units_per_one, int bits) {
  return __double2ll_rn(fmin(magnitude * units_per_one, power_of_two(bits) - 1.0));
}

// Writes one tree's limbs and its root's rows, and sums a thread's share of them.
struct Quantiser {
  int gradient_bits, hessian_bits, limb_count;
  double gradient_scale, hessian_scale;
  HeldRow* root_rows;
  int2* limbs;
  int limb_room, row_count;
  i64 gradient_sum, hessian_sum;

  __device__ __forceinline__ void add(u32 position, int row, double gradient, double hessian) {
    const int sign = gradient < 0.0 ? -1 : 1;
    const i64 magnitude = to_units(fabs(gradient), gradient_scale, gradient_bits);
    // At least one unit, so that no leaf divides by zero.
    const i64 weight = max(to_units(hessian, hessian_scale, hessian_bits), 1LL);
    gradient_sum += sign * magnitude;
    hessian_sum += weight;
    const auto limbs_at = [&](int limb) {
      const int shift = limb * LIMB_BITS, mask = (1 << LIMB_BITS) - 1;
      return make_int2(sign * (int)(magnitude >> shift & mask), (int)(weight >> shift & mask));
    };
    root_rows[position] = hold_row(row, limbs_at(0));
#pragma unroll 1
    for (int limb = MOVES_GRADIENTS; limb < limb_count; ++limb) {
      limb_plane(limbs, limb_room, row_count, blockIdx.y, limb)[row] = limbs_at(limb);
    }
  }

  // By a whole block.
  __device__ __forceinline__ void add_sums_to(i64* gradient, i64* hessian) const {
    const i64 gradients = block_sum(gradient_sum).total, hessians = block_sum(hessian_sum).total;
    if (threadIdx.x != 0) return;
    add_atomically(gradient, gradients);
    add_atomically(hessian, hessians);
  }
};

__device__ __forceinline__ Quantiser open_quantiser(const Scales& scales, void* row_buffers,
                                                    int2* limbs, int limb_room, int row_count) {
  return {scales.gradient_bits, scales.hessian_bits, min(count_limbs(scales), limb_room),
          1.0 / scales.gradient_unit, 1.0 / scales.hessian_unit,
          rows_at_depth(row_buffers, row_count, blockIdx.y, 0), limbs, limb_room, row_count, 0, 0};
}

// Before the first tree, `scales` is zero.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 2)
count_exponents(const double2* __restrict__ derivatives, int loss, double loss_parameter,
                const double* __restrict__ scores, const double* __restrict__ targets,
                const double* __restrict__ weights, const double2* __restrict__ normalisers,
                int row_count, int output_count, int first_output,
                const Sample* __restrict__ sample, const Sample* __restrict__ whole_sample,
                int total_rows, const int* __restrict__ sample_rows,
                const u8* __restrict__ amplified, const Scales* __restrict__ scales,
                void* row_buffers, int2* __restrict__ limbs, int limb_room, Guess* guesses,
                int* exponent_counts) {
  __shared__ int counts[2 * EXPONENT_VALUES];
  const int tree = blockIdx.y;
  if (first_output + tree >= output_count) return;
  const DerivativeSource source = {derivatives, loss, loss_parameter, scores, targets, weights,
                                   normalisers, row_count, output_count};
  Quantiser quantiser = open_quantiser(scales[tree], row_buffers, limbs, limb_room, row_count);
  for (int i = threadIdx.x; i < 2 * EXPONENT_VALUES; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  visit_sample(source, first_output + tree, sample, whole_sample, total_rows, sample_rows, amplified,
               [&](u32 position, int row, double gradient, double hessian) {
                 atomicAdd(&counts[biased_exponent(gradient)], 1);
                 atomicAdd(&counts[EXPONENT_VALUES + biased_exponent(hessian)], 1);
                 if (quantiser.limb_count > 0) quantiser.add(position, row, gradient, hessian);
               });
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * EXPONENT_VALUES; i += blockDim.x) {
    const bool counts_zeros = i % EXPONENT_VALUES == 0;
    if (counts[i] && !counts_zeros) {
      atomicAdd(&exponent_counts[tree * 2 * EXPONENT_VALUES + i], counts[i]);
    }
  }
  quantiser.add_sums_to(&guesses[tree].gradient, &guesses[tree].hessian);
}

struct Width {
  int bits, unit_exponent;
};

// The limb rule, by a whole block. It zeroes the counts for the next tree.
__device__ __forceinline__ Width choose_width(int* counts, int max_bits, int bounded) {
  constexpr int PER_THREAD = EXPONENT_VALUES / ROW_THREADS;
  __shared__ int percentile;
  __shared__ int quartile;
  __shared__ int top;
  const int first = threadIdx.x * PER_THREAD;
  i64 own = 0;
  for (int i = 0; i < PER_THREAD; ++i) own += counts[first + i];
  const BlockSum rows = block_sum(own);
  if (rows.total == 0) return {LIMB_BITS, 0};

  i64 below = rows.before;
  for (int exponent = first; exponent < first + PER_THREAD; ++exponent) {
    const i64 through = below + counts[exponent];
    if (100 * below < rows.total && 100 * through >= rows.total) percentile = exponent;
    if (4 * below < rows.total && 4 * through >= rows.total) quartile = exponent;
    if (below < rows.total && through == rows.total) top = exponent;
    below = through;
  }
  __syncthreads();

  i64 own_mass = 0;
  for (int exponent = first; exponent < first + PER_THREAD; ++exponent) {
    const int shift = MASS_BITS - (top - exponent);
    if (exponent <= top && shift >= 0) own_mass += (i64)counts[exponent] << shift;
    counts[exponent] = 0;
  }
  const i64 mean = block_sum(own_mass).total / rows.total;
  const int wanted = bounded ? MASS_BITS + 1 - (64 - __clzll(mean)) + MEAN_KEEPS_BITS
                             : max(top - quartile + QUARTILE_KEEPS_BITS,
                                   top - percentile + PERCENTILE_KEEPS_BITS);
  const int bits = min(divide_up(wanted, LIMB_BITS) * LIMB_BITS, max_bits);
  return {bits, max(top - EXPONENT_BIAS + 1 - bits, MIN_UNIT_EXPONENT)};
}

// Also restates the regularisers in the tree's units, so that split search never leaves them.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
choose_scales(int* exponent_counts, int first_output, int output_count, int max_bits,
              int bounded_derivatives, int unit_hessians, const Sample* sample,
              const Sample* whole_sample, double reg_alpha, double reg_lambda,
              double min_child_weight, double min_split_gain, double max_step, Scales* scales,
              Sums* totals, Guess* guesses) {
  const i64 tree = blockIdx.x;
  if (first_output + tree >= output_count) return;
  int* counts = exponent_counts + tree * 2 * EXPONENT_VALUES;
  const Width gradient = choose_width(counts, max_bits, bounded_derivatives);
  Width hessian = choose_width(counts + EXPONENT_VALUES, max_bits, bounded_derivatives);
  if (threadIdx.x != 0) return;

  // With every hessian exactly 1, the row count is their sum and they need no limb.
  const u64 tally = whole_sample->tally;
  if (unit_hessians && tally_low(tally) == tally_high(tally)) hessian = {0, 0};
  Scales chosen;
  chosen.gradient_unit = power_of_two(gradient.unit_exponent);
  chosen.hessian_unit = power_of_two(hessian.unit_exponent);
  chosen.gradient_bits = gradient.bits;
  chosen.hessian_bits = hessian.bits;
  const double steps_per_one = chosen.hessian_unit / chosen.gradient_unit;
  chosen.reg_alpha = reg_alpha / chosen.gradient_unit;
  chosen.reg_lambda = reg_lambda / chosen.hessian_unit;
  chosen.min_child_weight = min_child_weight / chosen.hessian_unit;
  chosen.min_split_gain = min_split_gain / chosen.gradient_unit * steps_per_one;
  chosen.max_step = max_step * steps_per_one;
  chosen.subset_smoothing = SUBSET_SMOOTHING / chosen.hessian_unit;

  const Scales& last = scales[tree];
  const bool was_right =
      last.gradient_unit == chosen.gradient_unit && last.hessian_unit == chosen.hessian_unit &&
      last.gradient_bits == chosen.gradient_bits && last.hessian_bits == chosen.hessian_bits;
  totals[tree] = {was_right ? guesses[tree].gradient : 0, was_right ? guesses[tree].hessian : 0,
                  tally_low(sample->tally)};
  guesses[tree] = {0, 0, was_right};
  scales[tree] = chosen;
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 2)
quantise_rows(const double2* __restrict__ derivatives, int loss, double loss_parameter,
              const double* __restrict__ scores, const double* __restrict__ targets,
              const double* __restrict__ weights, const double2* __restrict__ normalisers,
              int row_count, int output_count, int first_output, const Sample* __restrict__ sample,
              const Sample* __restrict__ whole_sample, int total_rows,
              const int* __restrict__ sample_rows, const u8* __restrict__ amplified,
              const Scales* __restrict__ scales, void* row_buffers, int2* __restrict__ limbs,
              int limb_room, const Guess* __restrict__ guesses, Sums* totals) {
  const int tree = blockIdx.y;
  if (first_output + tree >= output_count || guesses[tree].was_right) return;
  const DerivativeSource source = {derivatives, loss, loss_parameter, scores, targets, weights,
                                   normalisers, row_count, output_count};
  Quantiser quantiser = open_quantiser(scales[tree], row_buffers, limbs, limb_room, row_count);
  visit_sample(source, first_output + tree, sample, whole_sample, total_rows, sample_rows, amplified,
               [&](u32 position, int row, double gradient, double hessian) {
                 quantiser.add(position, row, gradient, hessian);
               });
  quantiser.add_sums_to(&totals[tree].gradient, &totals[tree].hessian);
}
