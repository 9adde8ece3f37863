// LambdaRank: each pair of a query's rows, of which one is among its first RANKED_TOP, pulls with
// the logistic gradient of their order, times what swapping them would do to the NDCG.
//
// Shapes:  by position, which is by query and then falling score: ranked_rows, ranked_scores,
//          ranked_gains, query_of, pulls (gradient, hessian) and masses [row_count];
//          query_starts [query + 1]; discounts [the longest query]; derivatives [row_count] by row.
// Threads: one per position.
// Order:   a thread adds its pairs from the top down, and the ranking has no ties left.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"

struct Pull {
  double gradient;  // of the earlier row; the later one gets its negative
  double hessian;
};

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
sum_pairs(const double* __restrict__ ranked_scores, const double* __restrict__ ranked_gains,
          const i64* __restrict__ query_of, const i64* __restrict__ query_starts,
          const double* __restrict__ discounts, int row_count, double2* __restrict__ pulls,
          double* __restrict__ masses) {
  for (i64 position = thread_in_grid(); position < row_count; position += threads_in_grid()) {
    const i64 first = query_starts[query_of[position]];
    const int size = (int)(query_starts[query_of[position] + 1] - first);
    const int rank = (int)(position - first);
    const double *scores = ranked_scores + first, *gains = ranked_gains + first;
    const bool is_spread = scores[0] != scores[size - 1];
    const auto pull_of = [&](int earlier, int later) -> Pull {
      const double gap = gains[earlier] - gains[later], lead = scores[earlier] - scores[later];
      if (gap == 0.0) return {0.0, 0.0};
      double change = fabs(gap) * (discounts[earlier] - discounts[later]);
      if (is_spread) change /= RANK_SOFTENING + lead;
      const Odds odds = logistic(lead);
      const double gradient = gap > 0.0 ? -odds.negative : odds.positive;
      return {gradient * change, odds.negative * odds.positive * change};
    };

    Pull as_later = {0.0, 0.0}, as_earlier = {0.0, 0.0};
    double mass = 0.0;
    for (int other = 0; other < min(rank, RANKED_TOP); ++other) {
      const Pull pull = pull_of(other, rank);
      as_later = {as_later.gradient - pull.gradient, as_later.hessian + pull.hessian};
    }
    for (int other = rank + 1; other < size && rank < RANKED_TOP; ++other) {
      const Pull pull = pull_of(rank, other);
      as_earlier = {as_earlier.gradient + pull.gradient, as_earlier.hessian + pull.hessian};
      mass += fabs(pull.gradient);
    }
    pulls[position] = make_double2(as_later.gradient + as_earlier.gradient,
                                   as_later.hessian + as_earlier.hessian);
    masses[position] = mass;
  }
}

// A query's pulls are scaled so that their sizes add up to log2(1 + their sum), which keeps a
// query with many pairs from drowning the others.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
balance_queries(const double2* __restrict__ pulls, const double* __restrict__ masses,
                const i64* __restrict__ query_of, const i64* __restrict__ query_starts,
                const i64* __restrict__ ranked_rows, const double* __restrict__ weights,
                int row_count, double2* __restrict__ derivatives) {
  for (i64 position = thread_in_grid(); position < row_count; position += threads_in_grid()) {
    const i64 first = query_starts[query_of[position]];
    const i64 end = min(query_starts[query_of[position] + 1], first + RANKED_TOP);
    double mass = 0.0;
    for (i64 other = first; other < end; ++other) mass += masses[other];
    mass += mass;
    const i64 row = ranked_rows[position];
    double factor = mass > 0.0 ? portable_log(1.0 + mass) * INVERSE_LN2 / mass : 0.0;
    if (weights) factor *= weights[row];
    derivatives[row] = make_double2(pulls[position].x * factor, pulls[position].y * factor);
  }
}
