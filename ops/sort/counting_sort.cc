#include "weft/ops/sort/counting_sort.h"

#include <algorithm>
#include <optional>

namespace weft::ops {

using namespace dsl;

namespace {

/// below[v, block] = how many of the block's digits are less than v.
void count_below_kernel(const In& keys, const Out& below, const Digit& digit) {
  constexpr int64_t kValues = 32;
  for (const auto [block, group] : grid(below.size(1), ceil_div(below.size(0), kValues))) {
    const Scalar first = block * kSortBlock;
    const Tile digits =
        where(keys.inside({first}, {kSortBlock}), digit.of(keys.load({first}, {kSortBlock})), INT32_MAX);
    const Tile values = group * kValues + iota(kValues);
    below.store({group * kValues, block}, sum((digits.row() < values.column()).to(i32), 1));
  }
}

/// Counts of smaller digits, rather than of equal ones, let each value find its offset alone.
void scan_counts_kernel(const In& below, const Out& offsets, const Out& starts) {
  constexpr int64_t kBlocks = 1024;
  for (const Scalar value : grid(below.size(0))) {
    Tile smaller = zeros({kBlocks}, i32);
    for (const Scalar block : range(0, below.size(1), kBlocks))
      smaller += below[value].load({block}, {kBlocks});
    Scalar start = sum(smaller);
    offsets.store_at({value}, start);
    for (const Scalar block : range(0, below.size(1), kBlocks)) {
      const Tile counts = below[value + 1].load({block}, {kBlocks}) - below[value].load({block}, {kBlocks});
      starts[value].store({block}, start + cumsum(counts, 0) - counts);
      start += sum(counts);
    }
  }
}

void move_keys_kernel(const In& keys, const std::optional<In>& sources, const In& starts,
                      const Out& sorted_keys, const Out& sorted_sources, const Digit& digit) {
  for (const Scalar first : tiles(keys.size(0), kSortBlock)) {
    const Tile places = sorted_places(keys, starts, first, digit);
    sorted_keys.store_at({places}, digit.bounded(keys.load({first}, {kSortBlock})));
    sorted_sources.store_at({places},
                            sources ? sources->load({first}, {kSortBlock}) : first + iota(kSortBlock));
  }
}

}  // namespace

Tile Digit::bounded(const Tile& keys) const {
  return where(keys < first_key, last_key, minimum(keys - first_key, last_key));
}

Tile Digit::of(const Tile& keys) const { return (bounded(keys) >> shift) & mask; }

DigitCounts count_digits(const Tensor& keys, const Digit& digit) {
  const Device device = keys.device();
  const int64_t values = std::min<int64_t>(digit.last_key >> digit.shift, digit.mask) + 1;
  // Empty blocks at the end keep the rows aligned, whatever the number of keys.
  const int64_t blocks = round_up(ceil_div(keys.size(0), kSortBlock), 4);
  const Tensor below = Tensor::empty({values + 1, blocks}, i32, device);
  DigitCounts counts{Tensor::empty({values + 1}, i32, device), Tensor::empty({values, blocks}, i32, device)};
  launch(count_below_kernel, keys, below, digit);
  launch(scan_counts_kernel, below, counts.offsets, counts.starts);
  return counts;
}

Tile sorted_places(const In& keys, const In& starts, const Scalar& first, const Digit& digit) {
  const Tile digits = digit.of(keys.load({first}, {kSortBlock}));
  const Tile order = iota(kSortBlock);
  const Tile precedes = (digits.column() == digits.row()) & (order.column() < order.row());
  const Tile ranks = sum(precedes.to(i32), 0).reshape({kSortBlock});
  return where(keys.inside({first}, {kSortBlock}), starts.at({digits, first / kSortBlock}) + ranks, -1);
}

SortedKeys sort_keys(const Tensor& keys, int64_t last_key) {
  // Counting takes time in proportion to the keys times a digit's values, which for many keys outweighs a
  // pass.
  const int digit_bits = keys.size(0) > (1 << 17) ? 6 : 9;
  SortedKeys sorted{.keys = keys};
  for (int shift = 0; shift == 0 || (last_key >> shift) != 0; shift += digit_bits) {
    const Digit digit{.last_key = last_key, .shift = shift, .mask = (1 << digit_bits) - 1};
    const SortedKeys next{Tensor::empty(keys.shape(), i32, keys.device()),
                          Tensor::empty(keys.shape(), i32, keys.device())};
    launch(move_keys_kernel, sorted.keys, sorted.sources, count_digits(sorted.keys, digit).starts, next.keys,
           next.sources, digit);
    sorted = next;
  }
  return sorted;
}

}  // namespace weft::ops
