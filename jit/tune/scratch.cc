#include "weft/jit/tune/scratch.h"

#include <algorithm>
#include <bit>
#include <ranges>
#include <utility>

#include "weft/jit/launch.h"

namespace weft::tune {
namespace {

using namespace dsl;

constexpr int64_t kBlock = 2048;

void flatten(In from, Out to) {
  for (Scalar first : tiles(to.size(0), kBlock)) {
    Tile rest = first + iota(kBlock);
    Indices indices;
    for (int d = from.rank(); d-- > 0; rest /= from.size(d))
      indices.insert(indices.begin(), rest % from.size(d));
    to.store({first}, from.at(indices).broadcast({kBlock}));
  }
}

/// The largest difference, and the largest finite expected value. Floats of one sign order as their bits do.
void compare(In got, In expected, Out largest) {
  for (Scalar first : tiles(got.size(0), kBlock)) {
    const Tile a = got.load({first}, {kBlock});
    const Tile b = expected.load({first}, {kBlock});
    const Tile comparable = is_float(got.dtype()) ? is_finite(a) & is_finite(b) : Tile(false);
    const Tile difference =
        where((a == b) | (is_nan(a) & is_nan(b)), 0, where(comparable, abs(a - b), kInfinity));
    largest.atomic_max_at({0}, max(difference).bitcast(i32));
    largest.atomic_max_at({1}, max(where(comparable, abs(b), 0.0F)).bitcast(i32));
  }
}

}  // namespace

Scratch::Scratch(const std::vector<Tensor>& outputs) {
  for (Tensor source : outputs) {
    if (!source.defined()) {
      copies_.emplace_back();
      continue;
    }
    std::vector<std::pair<int, int>> swaps;
    for (int d = 0; d < source.rank(); ++d) {
      const Shape& strides = source.strides();
      swaps.emplace_back(d, std::max_element(strides.begin() + d, strides.end()) - strides.begin());
      source = source.transposed(d, swaps.back().second);
    }
    Tensor copy = Tensor::empty_like(source);
    sources_.push_back(source);
    flat_.push_back(copy.reshape({-1}));
    for (const auto& [first, second] : std::views::reverse(swaps)) copy = copy.transposed(first, second);
    copies_.push_back(copy);
  }
  reset();
}

void Scratch::reset() const {
  for (size_t i = 0; i < flat_.size(); ++i) launch(flatten, sources_[i], flat_[i]);
}

bool Scratch::agrees_with(const Scratch& expected, double tolerance) const {
  for (size_t i = 0; i < flat_.size(); ++i) {
    const Tensor largest = Tensor::zeros({2}, i32, flat_[i].device());
    launch(compare, flat_[i], expected.flat_[i], largest);
    const std::vector<int64_t> bits = largest.to_integers();
    const auto value = [&](int which) { return std::bit_cast<float>(static_cast<int32_t>(bits[which])); };
    if (value(0) > tolerance * value(1)) return false;
  }
  return true;
}

}  // namespace weft::tune
