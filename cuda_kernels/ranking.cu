// LambdaRank: each pair of a query's rows, of which one is among its first RANKED_TOP, pulls with
// the logistic gradient of their order, times what swapping them would do to the NDCG. The twins of
// rank_queries and ndcg_terms are in backends/queries.py.
//
// Shapes:  by row: scores, gains, weights and derivatives [row_count]. By position, which is by
//          query and then falling score: ranked_rows, ranked_scores, ranked_gains and query_of.
//          tied_rows and terms are by query and then by the order of ties. query_starts
//          [query + 1]; discounts [the longest query]; discounts_before has one more.
// Threads: sum_pairs has a warp per query, and the others a thread per position.
// Order:   a row's pairs are added from the top down, and the ranking has no ties left.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"

static_assert(RANKED_TOP <= WARP_SIZE, "each of the top rows has a lane");

// Calls visit(position, score) for each row of a query, in the order of ties.
template <class Visit>
__device__ __forceinline__ void visit_query(const double* scores, const i64* tied_rows,
                                            const i64* bounds, Visit visit) {
  const int end = (int)bounds[1];
#pragma unroll 4
  for (int other = (int)bounds[0]; other < end; ++other) visit(other, scores[tied_rows[other]]);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
rank_queries(const double* __restrict__ scores, const double* __restrict__ gains,
             const i64* __restrict__ tied_rows, const i64* __restrict__ query_of,
             const i64* __restrict__ query_starts, int row_count, i64* __restrict__ ranked_rows,
             double* __restrict__ ranked_scores, double* __restrict__ ranked_gains) {
  for (i64 own = thread_in_grid(); own < row_count; own += threads_in_grid()) {
    const i64 row = tied_rows[own], *bounds = query_starts + query_of[own];
    const double score = scores[row];
    int position = (int)bounds[0];
    visit_query(scores, tied_rows, bounds, [&](int other, double other_score) {
      position += other < own ? other_score >= score : other_score > score;
    });
    ranked_rows[position] = row;
    ranked_scores[position] = score;
    ranked_gains[position] = gains[row];
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
ndcg_terms(const double* __restrict__ scores, const double* __restrict__ gains,
           const i64* __restrict__ tied_rows, const i64* __restrict__ query_of,
           const i64* __restrict__ query_starts, const double* __restrict__ discounts_before,
           int row_count, double* __restrict__ terms) {
  for (i64 own = thread_in_grid(); own < row_count; own += threads_in_grid()) {
    const i64 row = tied_rows[own];
    const double score = scores[row];
    int above = 0, through = 0;
    visit_query(scores, tied_rows, query_starts + query_of[own], [&](int, double other_score) {
      above += other_score > score;
      through += other_score >= score;
    });
    const double shared = discounts_before[through] - discounts_before[above];
    terms[own] = gains[row] * (shared / (through - above));
  }
}

// Lane r has the row of rank r, and meets the later rows one step after lane r - 1. So each pair is
// worked out once, and a later row's sum passes from lane to lane in the order of ranks.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
sum_pairs(const i64* __restrict__ ranked_rows, const double* __restrict__ ranked_scores,
          const double* __restrict__ ranked_gains, const i64* __restrict__ query_starts,
          int query_count, const double* __restrict__ discounts, const double* __restrict__ weights,
          double2* derivatives) {
  const int lane = lane_index();
  const i64 warps = threads_in_grid() / WARP_SIZE;
  for (i64 query = thread_in_grid() / WARP_SIZE; query < query_count; query += warps) {
    const int first = (int)query_starts[query], size = (int)query_starts[query + 1] - first;
    const int top = min(size - 1, RANKED_TOP), rank = min(lane, size - 1);
    const double *scores = ranked_scores + first, *gains = ranked_gains + first;
    const double score = scores[rank], gain = gains[rank], discount = discounts[rank];
    const bool is_spread = scores[0] != scores[size - 1];

    double2 as_earlier = make_double2(0.0, 0.0), as_later = as_earlier;
    double own_mass = 0.0;
    for (i64 step = 1; step < (i64)size + top - 1; ++step) {
      as_later.x = __shfl_up_sync(WHOLE_WARP, as_later.x, 1);
      as_later.y = __shfl_up_sync(WHOLE_WARP, as_later.y, 1);
      if (lane == 0) as_later = make_double2(0.0, 0.0);
      const i64 later = step - lane;
      if (lane >= top || later <= lane || later >= size) continue;
      const double gap = gain - gains[later], lead = score - scores[later];
      if (gap != 0.0) {
        double change = fabs(gap) * (discount - discounts[later]);
        if (is_spread) change /= RANK_SOFTENING + lead;
        const Odds odds = logistic(lead);
        const double gradient = (gap > 0.0 ? -odds.negative : odds.positive) * change;
        const double hessian = odds.negative * odds.positive * change;
        as_earlier = make_double2(as_earlier.x + gradient, as_earlier.y + hessian);
        as_later = make_double2(as_later.x - gradient, as_later.y + hessian);
        own_mass += fabs(gradient);
      }
      if (lane + 1 == min(later, (i64)top)) derivatives[ranked_rows[first + later]] = as_later;
    }
    __syncwarp();

    // The pulls are scaled so that their sizes add up to log2(1 + their sum), which keeps a query
    // with many pairs from drowning the others.
    double mass = 0.0;
    for (int other = 0; other < top; ++other) mass += __shfl_sync(WHOLE_WARP, own_mass, other);
    mass += mass;
    const double balance = mass > 0.0 ? portable_log(1.0 + mass) * INVERSE_LN2 / mass : 0.0;
    for (i64 own = lane; own < size; own += WARP_SIZE) {
      const i64 row = ranked_rows[first + own];
      const double2 pull = own ? derivatives[row] : make_double2(0.0, 0.0);
      const double factor = weights ? balance * weights[row] : balance;
      derivatives[row] =
          make_double2((pull.x + as_earlier.x) * factor, (pull.y + as_earlier.y) * factor);
      as_earlier = make_double2(0.0, 0.0);
    }
  }
}
