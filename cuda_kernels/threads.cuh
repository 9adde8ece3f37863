// Cooperation within a warp or a block. Blocks are one-dimensional and hold whole warps.
// Every thread of the warp (or block) must reach these calls together.

constexpr u32 WHOLE_WARP = 0xffffffffu;

__device__ __forceinline__ int lane_index() { return threadIdx.x % WARP_SIZE; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / WARP_SIZE; }
__device__ __forceinline__ int warps_in_block() { return blockDim.x / WARP_SIZE; }
__device__ __forceinline__ i64 thread_in_grid() {
  return (i64)blockIdx.x * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ i64 threads_in_grid() { return (i64)gridDim.x * blockDim.x; }

// How many of the lanes named in a ballot come before this one.
__device__ __forceinline__ int lanes_before(u32 ballot) {
  return __popc(ballot & ((1u << lane_index()) - 1));
}

// Two's complement makes the unsigned add, which is the native one, right for signed values.
__device__ __forceinline__ void add_atomically(i64* sum, i64 value) {
  atomicAdd((u64*)sum, (u64)value);
}

template <class T>
__device__ __forceinline__ T warp_inclusive_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    const T earlier = __shfl_up_sync(WHOLE_WARP, value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

struct BlockSum {
  i64 before;  // over the threads with a lower index
  i64 total;
};

__device__ __forceinline__ BlockSum block_sum(i64 value) {
  __shared__ i64 warp_totals[WARP_SIZE];
  const i64 inclusive = warp_inclusive_sum(value);
  __syncthreads();  // an earlier call may still be reading warp_totals
  if (lane_index() == WARP_SIZE - 1) warp_totals[warp_index()] = inclusive;
  __syncthreads();
  BlockSum sum = {inclusive - value, 0};
  for (int warp = 0; warp < warps_in_block(); ++warp) {
    if (warp < warp_index()) sum.before += warp_totals[warp];
    sum.total += warp_totals[warp];
  }
  return sum;
}

// Gives every lane the largest gain in the warp and, among its holders, the lowest index.
__device__ __forceinline__ void warp_best(double& gain, int& index) {
#pragma unroll
  for (int distance = 1; distance < WARP_SIZE; distance *= 2) {
    const double other_gain = __shfl_xor_sync(WHOLE_WARP, gain, distance);
    const int other_index = __shfl_xor_sync(WHOLE_WARP, index, distance);
    if (other_gain > gain || (other_gain == gain && other_index < index)) {
      gain = other_gain;
      index = other_index;
    }
  }
}

// A tally is two 32-bit counters in one word, so that one atomic advances both.
__device__ __forceinline__ u64 make_tally(int low, int high) { return (u64)low | (u64)high << 32; }
__device__ __forceinline__ int tally_low(u64 tally) { return (int)(tally & 0xffffffffu); }
__device__ __forceinline__ int tally_high(u64 tally) { return (int)(tally >> 32); }

// Adds each warp's amount to a global tally with one atomic per block, and returns where the
// calling warp's share starts. The warps' shares are adjacent and in order.
__device__ __forceinline__ u64 claim_for_warp(u64* tally, u64 amount) {
  __shared__ u64 shares[WARP_SIZE];
  __syncwarp();  // the warp may still be reading the share of an earlier call
  if (lane_index() == 0) shares[warp_index()] = amount;
  __syncthreads();
  if (warp_index() == 0) {
    const bool stands_for_warp = lane_index() < warps_in_block();
    const u64 share = stands_for_warp ? shares[lane_index()] : 0;
    const u64 inclusive = warp_inclusive_sum(share);
    u64 start = 0;
    if (lane_index() == WARP_SIZE - 1) start = atomicAdd(tally, inclusive);
    start = __shfl_sync(WHOLE_WARP, start, WARP_SIZE - 1);
    if (stands_for_warp) shares[lane_index()] = start + inclusive - share;
  }
  __syncthreads();
  return shares[warp_index()];
}
