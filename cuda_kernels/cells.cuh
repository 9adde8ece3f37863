// How a histogram stores a cell's three sums: in as few 64-bit words as the node's rows allow.
//
// A slot is [cell_words][cell_count], of which a node uses the first `words` planes:
//   1 word:  gradient | hessian | count
//   2 words: gradient, hessian | count
//   3 words: gradient, hessian, count
// No field can overflow into the next, so adding words adds the sums. Unit hessians are not stored.

struct Words {
  i64 first, second;
  int third;
};

struct Packing {
  int words, count_bits, gradient_shift;
  bool unit_hessians;

  __device__ __forceinline__ Words pack(Sums sums) const {
    if (words == 3) return {sums.gradient, sums.hessian, (int)sums.count};
    const i64 low = (unit_hessians ? 0 : sums.hessian << count_bits) + sums.count;
    if (words == 2) return {sums.gradient, low, 0};
    return {(i64)((u64)sums.gradient << gradient_shift) + low, 0, 0};
  }

  __device__ __forceinline__ Sums unpack(Words cell) const {
    if (words == 3) return {cell.first, unit_hessians ? cell.third : cell.second, cell.third};
    const i64 gradient = cell.first >> gradient_shift;
    const i64 low = words == 2 ? cell.second : cell.first - (i64)((u64)gradient << gradient_shift);
    const i64 count = (u32)low & ((1u << count_bits) - 1);
    return {gradient, unit_hessians ? count : low >> count_bits, count};
  }

  __device__ __forceinline__ Words load(const i64* cell, i64 cell_count) const {
    return {cell[0], words > 1 ? cell[cell_count] : 0, words > 2 ? (int)cell[2 * cell_count] : 0};
  }

  __device__ __forceinline__ void store(i64* cell, i64 cell_count, Words own) const {
    cell[0] = own.first;
    if (words > 1) cell[cell_count] = own.second;
    if (words > 2) cell[2 * cell_count] = own.third;
  }

  __device__ __forceinline__ void add(i64* cell, i64 cell_count, Sums sums) const {
    const Words own = pack(sums);
    if (own.first) add_atomically(cell, own.first);
    if (own.second) add_atomically(cell + cell_count, own.second);
    if (own.third) add_atomically(cell + 2 * cell_count, own.third);
  }
};

__device__ __forceinline__ Packing packing_of(const Scales& scales, int node_rows) {
  const int count_bits = 32 - __clz(node_rows);
  const bool unit_hessians = scales.hessian_bits == 0;
  const int low_bits = count_bits + (unit_hessians ? 0 : scales.hessian_bits + count_bits);
  if (!PACKS_HISTOGRAMS || low_bits > 63) return {3, count_bits, 0, unit_hessians};
  if (low_bits + scales.gradient_bits + count_bits > 63) return {2, count_bits, 0, unit_hessians};
  return {1, count_bits, low_bits, unit_hessians};
}
