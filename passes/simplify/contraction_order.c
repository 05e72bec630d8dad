#include "passes/simplify/contraction_order.h"

#include <math.h>

// Trying every order takes 3^n steps.
enum { MAX_EXHAUSTIVE = 8 };

double storing_cost(double elements) {
  return elements > 0x1p32 ? 1024 * elements : 32 * elements;
}

static double points_of(const Network *network, uint64_t indices) {
  double points = 1;
  for (; indices; indices &= indices - 1)
    points *= network->extents[__builtin_ctzll(indices)];
  return points;
}

// Sums a group over what only it uses. `indices` are all that it has before.
static Group sum_early(const Network *network, Group group, uint64_t indices) {
  uint64_t needed = network->kept;
  bool is_whole = true;
  for (int factor = 0; factor < network->factor_count; factor++) {
    if (!((group.factors >> factor) & 1)) {
      needed |= network->uses[factor];
      is_whole = false;
    }
  }
  group.summed = indices & ~needed;
  group.indices = indices & needed;
  if (group.left || group.summed)
    group.cost += points_of(network, indices);
  if (group.summed && !is_whole)
    group.cost += storing_cost(points_of(network, group.indices));
  return group;
}

static Group join(const Network *network, const Group *a, const Group *b) {
  Group group = {.left = a, .right = b, .factors = a->factors | b->factors, .cost = a->cost + b->cost};
  return sum_early(network, group, a->indices | b->indices);
}

// Returns the new number of groups.
static int join_cheapest_pair(Context *context, const Network *network, const Group **groups, int count) {
  Group *best = NEW(context, Group);
  double least = INFINITY;
  int first = 0, second = 1;
  for (int i = 0; i < count; i++) {
    for (int k = i + 1; k < count; k++) {
      Group pair = join(network, groups[i], groups[k]);
      double added = pair.cost - groups[i]->cost - groups[k]->cost;
      if (added < least || !best->factors) {
        *best = pair;
        least = added;
        first = i;
        second = k;
      }
    }
  }
  groups[first] = best;
  groups[second] = groups[count - 1];
  return count - 1;
}

static const Group *try_every_order(Context *context, const Network *network, const Group **groups,
                                    int count) {
  unsigned all = (1U << count) - 1;
  Group *best = NEW_ARRAY(context, Group, all + 1);
  for (int i = 0; i < count; i++)
    best[1U << i] = *groups[i];
  for (unsigned set = 1; set <= all; set++) {
    for (unsigned part = (set - 1) & set; part > (set ^ part); part = (part - 1) & set) {
      Group group = join(network, &best[set ^ part], &best[part]);
      if (!best[set].factors || group.cost < best[set].cost)
        best[set] = group;
    }
  }
  return &best[all];
}

const Group *order_network(Context *context, const Network *network) {
  const Group *groups[MAX_NETWORK];
  int count = network->factor_count;
  Group *singles = NEW_ARRAY(context, Group, count);
  for (int factor = 0; factor < count; factor++) {
    singles[factor] = sum_early(network, (Group){.factors = (uint64_t)1 << factor}, network->uses[factor]);
    groups[factor] = &singles[factor];
  }
  while (count > MAX_EXHAUSTIVE)
    count = join_cheapest_pair(context, network, groups, count);
  return try_every_order(context, network, groups, count);
}
