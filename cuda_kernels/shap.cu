// Exact path-dependent TreeSHAP by quadrature. gpuboost/backends/tour.py gives the method.
//
// Shapes:  matrix [length][feature] with byte strides; forks, steps and subset_levels of all the
//          trees; fork_starts [round][output], with its end; rules [round][output], into points
//          and weights; slots [slot][most_points][thread]; follows [slot][thread];
//          sums [feature][thread], zero on entry; values [length][output][column + 1].
// Threads: tour_trees has one per [group][output][row], and a group is every group_count-th round.
//          So a warp's lanes read the same fork, and their slots are adjacent. The slots are in
//          global memory, which puts no limit on the depth. credit_columns has one per
//          [credited column][output][row].
// Order:   a thread adds only to its own sums, and the groups are added from first to last.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"

__device__ __forceinline__ bool goes_left(const Fork& fork, double value, const int* levels) {
  bool is_left = value <= fork.threshold;
  const int level = fork.subset_size && value == value ? (int)value : NONE;
  for (int entry = 0; entry < fork.subset_size; ++entry) {
    is_left |= levels[fork.first_level + entry] == level;
  }
  return value != value ? fork.missing_left : is_left;
}

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, 5)
tour_trees(const void* matrix, i64 row_stride, i64 column_stride, int value_type, i64 length,
           const Fork* __restrict__ forks, const i64* __restrict__ fork_starts,
           const u32* __restrict__ steps, const int* __restrict__ subset_levels,
           const int2* __restrict__ rules, const double* __restrict__ points,
           const double* __restrict__ weights, int most_points, int tree_count, int output_count,
           int group_count, double* __restrict__ slots, u8* __restrict__ follows,
           double* __restrict__ sums) {
  const int layers = group_count * output_count;
  const i64 threads = layers * length, slot_size = most_points * threads;
  for (i64 thread = thread_in_grid(); thread < threads; thread += threads_in_grid()) {
    const u8* cells = (const u8*)matrix + thread % length * row_stride;
    for (i64 tree = thread / length; tree < tree_count; tree += layers) {
      const int2 rule = rules[tree];
      for (int point = 0; point < rule.y; ++point) slots[point * threads + thread] = 1.0;
      const i64 end = 2 * fork_starts[tree + 1];
      for (i64 position = 2 * fork_starts[tree]; position < end; ++position) {
        const u32 step = steps[position];
        const Fork fork = forks[step >> 1];
        const bool is_entry = !(step & 1);

        u8* sides = follows + fork.left_slot * threads + thread;
        bool follows_left, follows_right;
        if (is_entry) {
          const double value = load_value(cells + fork.place * column_stride, value_type);
          const bool is_left = goes_left(fork, value, subset_levels);
          const bool followed = !fork.is_repeat || follows[fork.earlier_slot * threads + thread];
          sides[0] = follows_left = followed && is_left;
          sides[threads] = follows_right = followed && !is_left;
        } else {
          follows_left = sides[0];
          follows_right = sides[threads];
        }
        const double tilt =
            follows_left ? 1.0 - fork.left_share : follows_right ? -fork.left_share : 0.0;

        double* own = slots + fork.slot * slot_size + thread;
        double* left = slots + fork.left_slot * slot_size + thread;
        // A leaf's slot is never touched, so a fork between two leaves has nothing to hand down.
        if (is_entry && !fork.left_forks && !fork.right_forks) continue;
        double total = 0.0;
        for (int point = 0; point < rule.y; ++point, own += threads, left += threads) {
          const double t = points[rule.x + point];
          double inverse = 1.0;
          if (fork.is_repeat) inverse /= fork.earlier_share + (1.0 - fork.earlier_share) * t;
          const double reach = *own, chance = fork.left_share + tilt * (t * inverse);
          if (is_entry) {
            if (fork.left_forks) left[0] = reach * chance;
            if (fork.right_forks) left[slot_size] = reach - reach * chance;
          } else {
            const double on_right = fork.right_forks ? left[slot_size] : fork.right_value;
            const double gap = (fork.left_forks ? left[0] : fork.left_value) - on_right;
            const double stake = weights[rule.x + point] * fork.earlier_share * inverse * inverse;
            total += stake * reach * gap;
            *own = on_right + chance * gap;
          }
        }
        if (!is_entry) sums[fork.place * threads + thread] += tilt * total;
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
credit_columns(const double* __restrict__ sums, i64 length, int output_count, int group_count,
               const i64* __restrict__ columns, const i64* __restrict__ starts,
               const i64* __restrict__ places, const double* __restrict__ shares,
               i64 credited_count, i64 column_count, double* __restrict__ values) {
  const i64 group_size = output_count * length;
  for (i64 item = thread_in_grid(); item < credited_count * group_size; item += threads_in_grid()) {
    const i64 credited = item / group_size, within = item % group_size;
    double value = 0.0;
    for (i64 entry = starts[credited]; entry < starts[credited + 1]; ++entry) {
      const double* own = sums + places[entry] * group_count * group_size + within;
      double sum = 0.0;
      for (int group = 0; group < group_count; ++group) sum += own[group * group_size];
      value += shares[entry] * sum;
    }
    const i64 row = within % length, output = within / length;
    values[(row * output_count + output) * (column_count + 1) + columns[credited]] = value;
  }
}
