// Turns a column of any real dtype into float64.
//
// Shapes:  matrix [length] with a byte stride; widened [length].
// Threads: one per element.
// Order:   elements are independent.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "values.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
widen_values(const void* matrix, i64 row_stride, int value_type, i64 length, double* widened) {
  for (i64 row = thread_in_grid(); row < length; row += threads_in_grid()) {
    widened[row] = load_value((const u8*)matrix + row * row_stride, value_type);
  }
}
