// Plans leaf-wise growth: keeps the splittable nodes in the order in which best-first growth
// would take them, and turns the first ones not yet expanded into the next round's work.
//
// Shapes:  orders [tree][2][order_size], two copies that alternate with the round;
//          children, siblings, gaps, builds [tree][2 * batch_size]; splits, split_tallies
//          [tree][batch_size]; slots_in_use [tree][slot_count]; progress [tree];
//          order_subsets [tree][2][order_size][SUBSET_SIZE], which move with their nodes.
// Threads: one block per tree, except place_children, which has a warp for each child.
// Order:   a higher gain goes first, then the lower feature within a node, and the lower path
//          hash between nodes. Depth-wise growth puts a lower depth before all of that. Which
//          histogram slot a node gets varies, and changes nothing.
//
// A new node never moves an old one forward. So one that drops off the end of the order is gone
// for good, and the order, of num_leaves - 1 entries, is the only node table.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "newton.cuh"
#include "plan.cuh"

constexpr int UNPLACED = 0x7fffffff;

struct Priority {
  double gain;
  u64 path;
  int level;  // the depth in depth-wise growth, and otherwise 0
};

// What the merge needs to know of the round's children.
struct Arrivals {
  Priority priority[2 * MAX_BATCH];
  int gap[2 * MAX_BATCH];  // how many old nodes stay ahead of the child
  int sorted_gaps[2 * MAX_BATCH];
};

__device__ __forceinline__ bool beats(Priority a, Priority b) {
  if (a.level != b.level) return a.level < b.level;
  return a.gain > b.gain || (a.gain == b.gain && a.path < b.path);
}

// By a warp: gives a child its best feature, and finds the first node after its parent that it
// beats, which is when best-first growth would take it.
__device__ __forceinline__ void place_child(Node* child, const double* gains,
                                            const Candidate* candidates, int feature_count,
                                            const Node* order, int node_count, int max_depth,
                                            int min_child_samples, int depthwise, int* own_gap) {
  double gain;
  const int feature = best_feature(gains, feature_count, gain);
  const Priority priority = {gain, child->path, depthwise * child->depth};
  int gap = UNPLACED;
  for (int first = (child->parent >> 1) + 1; gain > 0.0 && gap == UNPLACED; first += WARP_SIZE) {
    const int i = first + lane_index();
    const u32 beaten = __ballot_sync(
        WHOLE_WARP, i >= node_count ||
                    beats(priority, {order[i].gain, order[i].path, depthwise * order[i].depth}));
    if (beaten) gap = first + __ffs(beaten) - 1;
  }
  if (lane_index() != 0) return;
  *own_gap = gap;
  if (gap == UNPLACED) return;
  const Candidate best = candidates[feature];
  const i64 larger = max(best.left.count, child->total.count - best.left.count);
  child->gain = gain;
  child->left = best.left;
  child->feature = feature;
  child->bin = best.bin;
  child->missing_left = best.missing_left;
  // If neither side can be split again, nothing needs its rows or its histograms.
  child->expanded = child->depth + 1 >= max_depth || larger < 2 * (i64)min_child_samples;
}

// Writes the old order with the children in their places, and returns its length. For the nodes
// with a subset it calls move_subset(is a child, old index, new position).
template <class MoveSubset>
__device__ __forceinline__ int merge(const Node* old_order, int node_count, const Node* children,
                                     int child_count, Arrivals& arrivals, Node* order,
                                     int order_size, MoveSubset move_subset) {
  const int child = threadIdx.x;
  const int gap = child < child_count ? arrivals.gap[child] : UNPLACED;
  int rank = 0;
  if (child < child_count) {
    const Priority priority = arrivals.priority[child];
    for (int other = 0; other < child_count; ++other) {
      const int other_gap = arrivals.gap[other];
      if (other_gap != gap) {
        rank += other_gap < gap;
      } else if (other < child) {
        rank += !beats(priority, arrivals.priority[other]);
      } else {
        rank += beats(arrivals.priority[other], priority);
      }
    }
    arrivals.sorted_gaps[rank] = gap;
  }
  __syncthreads();

  const auto moved = [&](int position) {
    return position +
           count_leading(child_count, [&](int i) { return arrivals.sorted_gaps[i] <= position; });
  };
  const auto put = [&](bool is_child, int index, int position) {
    if (position >= order_size) return;
    Node node = (is_child ? children : old_order)[index];
    if (node.parent >= 0) node.parent = 2 * moved(node.parent >> 1) + node.parent % 2;
    order[position] = node;
    if (node.bin == SUBSET) move_subset(is_child, index, position);
  };
  if (gap != UNPLACED) put(true, child, gap + rank);
  for (int i = threadIdx.x; i < node_count; i += PLAN_THREADS) put(false, i, moved(i));
  return min(moved(node_count), order_size);
}

// Lists the positions to expand and the free slots, and returns how many positions there are.
// Nodes far back in the queue lose their histograms, so that the batch always finds its slots.
__device__ __forceinline__ int choose_batch(Node* order, int node_count, int order_size,
                                            int batch_size, u8* slots_in_use, int slot_count,
                                            int* batch, int* free_slots) {
  __shared__ int free_count;
  if (threadIdx.x == 0) free_count = 0;
  for (int slot = threadIdx.x; slot < slot_count; slot += PLAN_THREADS) slots_in_use[slot] = 0;
  __syncthreads();  // also publishes the merged order

  // The children of the last entry could never be part of the tree.
  const int expandable = min(node_count, order_size - 1);
  int waiting = 0;
  for (int first = 0; first < expandable; first += PLAN_THREADS) {
    const int position = first + threadIdx.x;
    const bool waits = position < expandable && !order[position].expanded;
    const BlockSum queue = block_sum(waits);
    const int rank = waiting + (int)queue.before;
    waiting += (int)queue.total;
    if (!waits) continue;
    if (rank < batch_size) batch[rank] = position;
    if (rank >= slot_count - batch_size) order[position].slot = NO_SLOT;
    if (order[position].slot != NO_SLOT) slots_in_use[order[position].slot] = 1;
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < slot_count; slot += PLAN_THREADS) {
    if (slots_in_use[slot]) continue;
    const int index = atomicAdd(&free_count, 1);
    if (index < 2 * batch_size) free_slots[index] = slot;
  }
  __syncthreads();
  return min(waiting, batch_size);
}

// A tree whose limbs have no room takes no round, and the host then makes room.
extern "C" __global__ void __launch_bounds__(WARP_SIZE)
start_trees(const Sums* totals, const Scales* scales, int limb_room, int first_output,
            int output_count, int tree_count, int batch_size, u64 random_key, u64* tree_keys,
            const Sample* sample, Node* children, Sibling* siblings, Build* builds,
            Progress* progress) {
  const int held = tally_low(sample->tally);
  for (int tree = threadIdx.x; tree < tree_count; tree += blockDim.x) {
    Progress start = {0, 0, 0, 0, 0, 0, 0};
    if (first_output + tree < output_count && count_limbs(scales[tree]) <= limb_room) {
      const Sums total = totals[tree];
      const i64 first = (i64)tree * 2 * batch_size;
      children[first] =
          unsplit_node(total, root_bounds(scales[tree]), ROOT_PATH, -1, 0, 0, held, 0);
      tree_keys[tree] = hash_counter(random_key, first_output + tree);
      siblings[first] = no_sibling();
      builds[first] = {0, total.count, 0, held, 0, 0};
      start.build_length = (i64)held + BUILD_OVERHEAD;
      start.child_count = start.build_count = 1;
    }
    progress[tree] = start;
  }
}

// For batches so large that the warps of plan_round would each take many children in turn.
extern "C" __global__ void __launch_bounds__(SEARCH_THREADS)
place_children(const Progress* __restrict__ progress, const Node* __restrict__ orders,
               int order_size, Node* children, const double* __restrict__ gains,
               const Candidate* __restrict__ candidates, int feature_count, int batch_size,
               int max_depth, int min_child_samples, int depthwise, int* __restrict__ gaps) {
  const i64 tree = blockIdx.y, index = thread_in_grid() / WARP_SIZE;
  const Progress state = progress[tree];
  if (index >= state.child_count) return;
  const i64 child = tree * 2 * batch_size + index;
  place_child(children + child, gains + child * feature_count, candidates + child * feature_count,
              feature_count, orders + (2 * tree + state.rounds % 2) * order_size, state.node_count,
              max_depth, min_child_samples, depthwise, gaps + child);
}

// `gaps` is null unless place_children has run.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS, 1)
plan_round(Progress* progress, Node* orders, int order_size, Node* children, Sibling* siblings,
           const double* __restrict__ gains, const Candidate* __restrict__ candidates,
           const int* __restrict__ gaps,
           int feature_count, int batch_size, int max_depth, int min_child_samples,
           u8* slots_in_use, int slot_count, Split* splits, u64* split_tallies, Build* builds,
           const Feature* __restrict__ features, int categorical_count,
           const int* __restrict__ candidate_subsets, int* order_subsets, int depthwise,
           const FeatureRule* __restrict__ feature_rules, const Scales* __restrict__ scales,
           int on_cluster) {
  static_assert(2 * MAX_BATCH <= PLAN_THREADS, "the merge gives each child a thread");
  __shared__ Arrivals arrivals;
  __shared__ int batch[MAX_BATCH];
  __shared__ int free_slots[2 * MAX_BATCH];
  const i64 tree = blockIdx.x, first_child = tree * 2 * batch_size;
  const Progress before = progress[tree];
  if (before.child_count == 0) return;
  const i64 old_start = (2 * tree + before.rounds % 2) * order_size;
  const i64 start = (2 * tree + (before.rounds + 1) % 2) * order_size;
  const Node* old_order = orders + old_start;
  Node* order = orders + start;
  children += first_child;

  for (int child = warp_index(); !gaps && child < before.child_count; child += warps_in_block()) {
    const i64 results = (first_child + child) * feature_count;
    place_child(children + child, gains + results, candidates + results, feature_count, old_order,
                before.node_count, max_depth, min_child_samples, depthwise, arrivals.gap + child);
  }
  __syncthreads();
  if (threadIdx.x < before.child_count) {
    const Node& child = children[threadIdx.x];
    arrivals.priority[threadIdx.x] = {child.gain, child.path, depthwise * child.depth};
    if (gaps) arrivals.gap[threadIdx.x] = gaps[first_child + threadIdx.x];
  }
  __syncthreads();
  const auto move_subset = [&](bool is_child, int index, int position) {
    const int* source = order_subsets + (old_start + index) * SUBSET_SIZE;
    if (is_child) {
      const int own = features[children[index].feature].subset_index;
      source = candidate_subsets + ((first_child + index) * categorical_count + own) * SUBSET_SIZE;
    }
    copy_subset(source, order_subsets + (start + position) * SUBSET_SIZE);
  };
  const int node_count = merge(old_order, before.node_count, children, before.child_count, arrivals,
                               order, order_size, move_subset);
  const int split_count =
      choose_batch(order, node_count, order_size, batch_size, slots_in_use + tree * slot_count,
                   slot_count, batch, free_slots);

  const int index = threadIdx.x, position = index < split_count ? batch[index] : 0;
  Node* node = index < split_count ? order + position : nullptr;
  if (node) node->expanded = 1;
  const Work work = {splits + tree * batch_size, split_tallies + tree * batch_size, children,
                     siblings + first_child, builds + first_child};
  const Expansion own = {node, position, (start + position) * SUBSET_SIZE, index, 2 * index};
  Progress after = expand(own, work, features, feature_rules, scales[tree], on_cluster,
                          [&](int build) { return free_slots[build]; });
  after.node_count = node_count;
  after.split_count = split_count;
  after.child_count = 2 * split_count;
  after.rounds = before.rounds + 1;
  if (index == 0) progress[tree] = after;
}
