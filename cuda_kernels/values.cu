// Turns a column of any real dtype into float64, and counts the true values of a mask.
//
// Shapes:  matrix [length] with a byte stride; widened and mask [length]; count [1], zeroed.
// Threads: one per element.
// Order:   elements are independent, and the count is an integer.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
widen_values(const void* matrix, i64 row_stride, int value_type, i64 length, double* widened) {
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    widened[row] = load_value((const u8*)matrix + row * row_stride, value_type);
  }
}

// CuPy's count_nonzero, all and any each compile two kernels with CUB, which takes seconds.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
count_true(const u8* __restrict__ mask, i64 length, i64* count) {
  i64 own = 0;
  for (i64 i = thread_in_grid(); i < length; i += threads_in_grid()) own += mask[i];
  const i64 total = block_sum(own).total;
  if (threadIdx.x == 0) add_atomically(count, total);
}
