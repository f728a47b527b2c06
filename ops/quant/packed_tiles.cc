#include "weft/ops/quant/packed_tiles.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "weft/ops/elementwise/copy.h"

namespace weft::ops {

using namespace dsl;

namespace {

Tile book_of(Scheme scheme) {
  const std::array<float, 16>& values = scheme == Scheme::mxfp4 ? kE2m1Book : kNf4Book;
  Tile book = zeros({16});
  for (size_t code = 0; code < values.size(); ++code) book = where(iota(16) == code, values.at(code), book);
  return book;
}

/// Words [a,b] as [a,8b], with a code in the low four bits of each element. Unlike a `join`, a broadcast
/// suits any layout that a `dot` asks for.
Tile spread(const Tile& words, Scheme scheme) {
  const Shape shape = words.shape();
  return (words.reshape({shape[0], shape[1], 1}) >> nibble_shifts(scheme)).reshape({shape[0], 8 * shape[1]});
}

bool starts_at_a_word(const Tensor& bytes) { return reinterpret_cast<uintptr_t>(bytes.data()) % 4 == 0; }

/// Contiguous bytes as i32 of this shape.
Tensor as_words(const Tensor& bytes, const Shape& shape) {
  return Tensor::wrap(bytes.data(), shape, {}, i32, bytes.device(), std::make_shared<Tensor>(bytes));
}

/// AWQ's words [a,b] as f16 [a,8b], with 1024 + code in each element. AWQ's order is made for this: one shift
/// brings two neighbours to the bottom of a word's halves.
Tile biased_codes(const Tile& words) {
  constexpr int32_t kBottomCodes = 0x000F000F;
  constexpr int32_t kTwice1024 = 0x64006400;
  const Shape shape = words.shape();
  const Tile shifted = words.reshape({shape[0], shape[1], 1}) >> 4 * iota(4);
  return unpack((shifted & kBottomCodes) | kTwice1024, f16).reshape({shape[0], 8 * shape[1]});
}

}  // namespace

Tile power_of_two(const Tile& exponents) {
  // The least of them is subnormal in f32, so its bits are not 0.
  return maximum((exponents << 23).bitcast(f32), 0x1p-127F);
}

Tile nibble_shifts(Scheme scheme) {
  const Tile j = iota(8);
  if (scheme == Scheme::mxfp4) return 4 * j;
  return 4 * (scheme == Scheme::nf4 ? j ^ 1 : (j >> 1) + 4 * (j & 1));
}

bool has_tiles(const PackedWeights& weights) {
  if (!std::has_single_bit(static_cast<uint64_t>(weights.block))) return false;
  return weights.scheme != Scheme::nf4 ||
         (weights.inputs() % std::max<int64_t>(weights.block, 8) == 0 && starts_at_a_word(weights.codes));
}

PackedArgument::PackedArgument(const PackedWeights& weights)
    : views_(weights), has_tiles_(has_tiles(weights)) {
  if (weights.scheme == Scheme::mxfp4) {
    if (!weights.codes.is_contiguous() || !starts_at_a_word(weights.codes)) {
      views_.codes = Tensor::empty(weights.codes.shape(), u8, weights.codes.device());
      copy(weights.codes, views_.codes);
    }
    views_.codes = as_words(views_.codes, {weights.experts(), weights.outputs(), weights.inputs() / 8});
  }
  if (weights.scheme != Scheme::nf4) return;
  if (has_tiles_) {
    views_.codes = as_words(weights.codes, {weights.experts(), weights.outputs(), weights.inputs() / 8});
    views_.scales = weights.scales.reshape({weights.experts(), weights.outputs(), -1});
  } else {
    views_.codes = weights.codes.reshape({-1});
    views_.scales = weights.scales.reshape({-1});
  }
}

PackedArgument::Key PackedArgument::bind(jit::Call& call) const {
  const auto view = [&](const Tensor& tensor) { return jit::Binding<std::optional<In>>::bind(call, tensor); };
  return {views_.scheme,
          views_.block,
          has_tiles_,
          view(views_.codes),
          view(views_.scales),
          view(views_.zeros),
          call.add_scalar(views_.outputs()),
          call.add_scalar(views_.inputs())};
}

PackedIn::PackedIn(const PackedArgument::Key& key)
    : key_(key), codes_(key.codes), scales_(key.scales), book_(book_of(key.scheme)) {}

Tile PackedIn::load(const Origin& origin, const Shape& shape, DType dtype) const {
  if (key_.scheme == Scheme::awq) return awq_tile(origin, shape[0], shape[1]).to(dtype);
  if (key_.scheme == Scheme::fp8) return fp8_tile(origin, shape[0], shape[1]).to(dtype);
  return (key_.has_tiles ? book_tile(origin, shape[0], shape[1]) : nf4_elements(origin, shape[0], shape[1]))
      .to(dtype);
}

Tile PackedIn::book_tile(const Origin& origin, int64_t rows, int64_t columns) const {
  const auto& [expert, n, k] = origin;
  const int64_t blocks = ceil_div(columns, key_.block);
  const Tile words = codes_[expert].load({n, k / 8}, {rows, columns / 8});
  const Tile stored = scales_[expert].load({n, k / key_.block}, {rows, blocks});
  const Tile scales = key_.scheme == Scheme::mxfp4 ? power_of_two(stored) : stored;
  // A look-up wraps around its table, so the higher codes need no mask.
  const Tile values = lookup(book_, spread(words, key_.scheme));
  return (values.reshape({rows, blocks, columns / blocks}) * scales.reshape({rows, blocks, 1}))
      .reshape({rows, columns});
}

Tile PackedIn::fp8_tile(const Origin& origin, int64_t rows, int64_t columns) const {
  const auto& [expert, n, k] = origin;
  const int64_t down = ceil_div(rows, key_.block);
  const int64_t across = ceil_div(columns, key_.block);
  const Tile codes = codes_[expert].load({n, k}, {rows, columns});
  const Tile scales = scales_[expert].load({n / key_.block, k / key_.block}, {down, across});
  const Tile blocks = codes.reshape({down, rows / down, across, columns / across});
  return (blocks * scales.reshape({down, 1, across, 1})).reshape({rows, columns});
}

Tile PackedIn::nf4_elements(const Origin& origin, int64_t rows, int64_t columns) const {
  const auto& [expert, n, k] = origin;
  const Scalar outputs = jit::Call::scalar(key_.outputs);
  const Scalar inputs = jit::Call::scalar(key_.inputs);
  const Tile row = n + iota(rows).column();
  const Tile column = k + iota(columns).row();
  const Tile index = (expert.to(i64) * outputs + row) * inputs + column;
  const Tile codes = codes_.at({index >> 1}) >> where((index & 1) == 0, 4, 0);
  const Tile scales = scales_.at({index / key_.block});
  return where((row < outputs) & (column < inputs), lookup(book_, codes) * scales, 0);
}

Tile PackedIn::awq_tile(const Origin& origin, int64_t rows, int64_t columns) const {
  const auto& [expert, n, k] = origin;
  const int64_t groups = key_.has_tiles ? ceil_div(columns, key_.block) : columns;
  const Tile group = (key_.has_tiles ? k : k + iota(columns)) / key_.block;
  const Tile words = codes_[expert].load({k, n / 8}, {columns, rows / 8});
  const Tile zero_words = In(key_.zeros)[expert].load({group, n / 8}, {groups, rows / 8});
  const Tile scales = scales_[expert].load({group, n}, {groups, rows});
  const Tile codes = biased_codes(words).reshape({groups, columns / groups, rows});
  const Tile steps = (codes - biased_codes(zero_words).reshape({groups, 1, rows})).to(f16);
  const Tile weights = steps * scales.reshape({groups, 1, rows});
  return weights.to(scales.dtype()).reshape({columns, rows}).transposed();
}

}  // namespace weft::ops
