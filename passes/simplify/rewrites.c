#include "passes/simplify/rewrites.h"

#include "passes/normal/logsumexp.h"

const ProgramPass program_passes[] = {
    {"require-divisors", require_divisors, "first, since the others reason from the requirements"},
    {"drop-dead", drop_dead_definitions, "so that dead code is neither rewritten nor counted as a reader"},
    {"inline-safe-tables", inline_safe_tables, "so that the range of their entries can prove reads safe"},
    {"expose-strays", expose_strays,
     "while each read is still under the conditions that were written for it"},
    {"inline-tables", inline_tables, "once their strays are seen to"},
    {"resolve-patches", resolve_patches, "before equalities are solved, which makes scatters of its sums"},
    {"select-counted-ranks", select_counted_ranks, "before the counts that it spares are sorted for"},
    {"expose-keys", expose_keys, "before any pass looks for an equality with a key"},
    {"show-bounds", show_bounds, "before the passes that look for bounds and equalities"},
    {"search-thresholds", search_thresholds, "before the sums that it spares are sorted for"},
    {"sort-comparisons", sort_comparisons,
     "before the passes that take its selections, scatters and prefixes"},
    {"solve-selections", solve_selections, "before their methods are chosen by how many terms they have"},
    {"settle-ranks", settle_ranks, "before scans are made, since a search for a position counts in a prefix"},
    {"solve-equalities", solve_equalities,
     "before scans are made, since a scan's index cannot be solved for"},
    {"invert-ranges", invert_ranges, "before scatters are made, which then run over positions alone"},
    {"group-keys", group_keys, "before scatters, since it weighs a sort against their atomics"},
    {"make-scatters", make_scatters, "for the equalities that no bound index is solved from"},
    {"sort-keys", sort_by_keys, "for the keys that no search, grouping or scatter has taken"},
    {"total-windows", total_long_windows, "once searches have given positions their ranges"},
    {"scan-recurrences", scan_recurrences, "before the passes that leave recurrences alone"},
    {"scan-prefixes", scan_prefixes, "after equalities are solved, which can leave a bound behind"},
    {"narrow-to-diagonals", narrow_to_diagonals, "once keys are solved for, and what shares work is a scan"},
    {"order-contractions", order_contractions, "when each sum has only the indices that it must visit"},
    {"part-logsumexps", part_logsumexps,
     "after prefixes are scans, which a shift for each row would prevent"},
    {"drop-dead", drop_dead_definitions, "the rewrites leave behind what they have absorbed"},
    {"keep-old-values", keep_old_values, "last, since the others move reads past updates"},
};

const int program_pass_count = COUNT_OF(program_passes);
