// Scalar arithmetic that NumPy repeats bit for bit. Twin: backends/cpu/arithmetic.py.
//
// Only float64 + - * / appear, in the twin's order; the sources are compiled with --fmad=false.

__device__ __forceinline__ double power_of_two(int exponent) {
  return __longlong_as_double((i64)(exponent + EXPONENT_BIAS) << MANTISSA_BITS);
}

// CUDA's exp and NumPy's differ in the last bit, so both sides use this [6/6] Pade form.
__device__ __forceinline__ double portable_exp(double x) {
  x = fmin(fmax(x, -EXP_LIMIT), EXP_LIMIT);
  const double twos = rint(x * INVERSE_LN2);
  const double r = (x - twos * LN2_HIGH) - twos * LN2_LOW;
  const double r2 = r * r;
  const double even = ((r2 + 840.0) * r2 + 75600.0) * r2 + 665280.0;
  const double odd = ((r2 * 42.0 + 10080.0) * r2 + 332640.0) * r;
  return ((odd + odd) / (even - odd) + 1.0) * power_of_two((int)twos);
}

__device__ __forceinline__ int biased_exponent(double value) {
  return (int)(__double_as_longlong(value) >> MANTISSA_BITS) & (EXPONENT_VALUES - 1);
}

// By the series of atanh, on a mantissa near 1. Zero and denormals give about -709.
__device__ __forceinline__ double portable_log(double x) {
  const i64 bits = __double_as_longlong(x);
  const i64 twos = ((bits - SQRT2_BITS) >> MANTISSA_BITS) + 1;
  const double mantissa = __longlong_as_double(bits - twos * (1LL << MANTISSA_BITS));
  const double z = (mantissa - 1.0) / (mantissa + 1.0), z2 = z * z;
  double series = 0.0;
#pragma unroll
  for (int term = LOG_TERMS - 1; term >= 0; --term) series = series * z2 + 2.0 / (2 * term + 1);
  return (double)twos * LN2_HIGH + (z * series + (double)twos * LN2_LOW);
}

// The counter-th number of the random stream `key`.
__device__ __forceinline__ u64 hash_counter(u64 key, u64 counter) {
  u64 bits = key + (counter + 1) * HASH_STEP;
  bits = (bits ^ (bits >> 30)) * HASH_FIRST_FACTOR;
  bits = (bits ^ (bits >> 27)) * HASH_SECOND_FACTOR;
  return bits ^ (bits >> 31);
}

__device__ __forceinline__ Sums operator+(Sums a, Sums b) {
  return {a.gradient + b.gradient, a.hessian + b.hessian, a.count + b.count};
}

__device__ __forceinline__ Sums operator-(Sums a, Sums b) {
  return {a.gradient - b.gradient, a.hessian - b.hessian, a.count - b.count};
}

template <class T>
__device__ __forceinline__ T divide_up(T numerator, T denominator) {
  return (numerator + denominator - 1) / denominator;
}

__device__ __forceinline__ int count_limbs(const Scales& scales) {
  return divide_up(max(scales.gradient_bits, scales.hessian_bits), LIMB_BITS);
}

__device__ __forceinline__ void copy_subset(const int* source, int* target) {
  for (int i = 0; i < SUBSET_SIZE / 4; ++i) ((int4*)target)[i] = ((const int4*)source)[i];
}

// The length of the leading run of [0, count) on which `holds` is true.
template <class Predicate>
__device__ __forceinline__ int count_leading(int count, Predicate holds) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) >> 1;
    if (holds(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}
