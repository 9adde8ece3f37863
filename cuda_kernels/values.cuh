// Reads a user's array of any real dtype and any strides. Twin: backends/cpu/values.py.
//
// CuPy compiles with -ftz=true, which would flush float32 denormals, so narrow floats are
// widened by their bits and never touch a float32 instruction.

constexpr i64 MAGNITUDE_MASK = 0x7fffffffffffffffLL;
constexpr i64 INFINITY_BITS = 0x7ff0000000000000LL;

template <int EXPONENT_WIDTH, int MANTISSA_WIDTH>
__device__ __forceinline__ double widen_float(u32 bits) {
  constexpr int TOP_EXPONENT = (1 << EXPONENT_WIDTH) - 1;
  constexpr int BIAS = TOP_EXPONENT / 2;
  const int mantissa = bits & ((1u << MANTISSA_WIDTH) - 1);
  const int exponent = (bits >> MANTISSA_WIDTH) & TOP_EXPONENT;
  const u64 sign = (u64)(bits >> (EXPONENT_WIDTH + MANTISSA_WIDTH)) << 63;
  i64 magnitude = (i64)mantissa << (MANTISSA_BITS - MANTISSA_WIDTH);
  if (exponent == TOP_EXPONENT) {
    magnitude |= INFINITY_BITS;
  } else if (exponent > 0) {
    magnitude |= (i64)(exponent - BIAS + EXPONENT_BIAS) << MANTISSA_BITS;
  } else if (mantissa > 0) {
    magnitude = __double_as_longlong((double)mantissa * power_of_two(1 - BIAS - MANTISSA_WIDTH));
  }
  return __longlong_as_double((i64)(sign | (u64)magnitude));
}

__device__ __forceinline__ double load_value(const u8* cell, int value_type) {
  switch (value_type) {
    case VALUE_FLOAT32: return widen_float<8, 23>(*(const u32*)cell);
    case VALUE_FLOAT64: return *(const double*)cell;
    case VALUE_FLOAT16: return widen_float<5, 10>(*(const unsigned short*)cell);
    case VALUE_BFLOAT16: return widen_float<8, 7>(*(const unsigned short*)cell);
    case VALUE_INT8: return (double)*(const signed char*)cell;
    case VALUE_INT16: return (double)*(const short*)cell;
    case VALUE_INT32: return (double)*(const int*)cell;
    case VALUE_INT64: return (double)*(const i64*)cell;
    case VALUE_UINT8: return (double)*cell;
    case VALUE_UINT16: return (double)*(const unsigned short*)cell;
    case VALUE_UINT32: return (double)*(const u32*)cell;
    case VALUE_UINT64: return (double)*(const u64*)cell;
    default: return *cell ? 1.0 : 0.0;  // VALUE_BOOL
  }
}

// An integer that orders as the value does. Both zeros give 0, and NaN gives MISSING_KEY.
__device__ __forceinline__ i64 load_key(const u8* cell, int value_type) {
  const i64 bits = __double_as_longlong(load_value(cell, value_type));
  const i64 magnitude = bits & MAGNITUDE_MASK;
  if (magnitude > INFINITY_BITS) return MISSING_KEY;
  return bits < 0 ? -magnitude : magnitude;
}
