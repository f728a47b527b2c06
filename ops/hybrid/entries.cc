#include "weft/ops/hybrid/entries.h"

#include "weft/ops/streaming.h"

namespace weft::ops {

using namespace dsl;

namespace {

void hide_tokens_kernel(const In& x, const In& valid, const Out& out, const RowTile& tile) {
  for (const auto [token, column] : tiles(x.size(0), tile.rows, x.size(1), tile.columns)) {
    const Tile shown = valid.load({token}, {tile.rows}).column();
    out.store({token, column}, where(shown, x.load({token, column}, tile.shape()), 0.0F));
  }
}

void find_entries_kernel(const In& token_positions, const std::optional<In>& valid, const Out& starts,
                         const Out& positions, const Scalar& ratio, const Scalar& blocks) {
  constexpr int64_t kEntries = 128;
  for (const Scalar first : tiles(starts.size(0), kEntries)) {
    // A block that starts among an entry's `ratio` tokens holds the last of them.
    const Tile last = (first + iota(kEntries) + 1) * ratio - 1;
    const Tile start = last - token_positions.at({last}) % ratio;
    const Tile position = token_positions.at({start});
    const Tile whole = token_positions.at({start + ratio - 1}, -1) == position + ratio - 1;
    Tile shown = full({kEntries}, !valid, boolean);
    if (valid) {
      for (const Scalar offset : range((1 - blocks) * ratio, ratio))
        shown = shown | (pooled_token(start, position, offset, valid) >= 0);
    }
    starts.store({first}, where(whole & shown, start, -1));
    positions.store({first}, position);
  }
}

}  // namespace

void check_tokens(Check& check, const Tokens& tokens) {
  check.present("the layout", tokens.layout.positions());
  if (tokens.valid.defined()) check.tensor("valid", tokens.valid, {tokens.layout.tokens()}, boolean);
}

Tile unless_hidden(const Tile& token, const std::optional<In>& valid) {
  return valid ? where(valid->at({token}), token, -1) : token;
}

Tensor hide_tokens(const Tensor& x, const Tensor& valid) {
  Check check("hide_tokens");
  check.floats("x", x, {Check::kAny, Check::kAny});
  check.tensor("valid", valid, {x.size(0)}, boolean);
  Tensor out = Tensor::empty_like(x);
  launch(hide_tokens_kernel, x, valid, out, row_tile(x.device(), x.size(1), /*per_thread=*/32));
  return out;
}

Entries find_entries(const Tokens& tokens, const Compression& compression) {
  Check check("find_entries");
  check_tokens(check, tokens);
  check.positive("ratio", static_cast<double>(compression.ratio));
  const Tensor& positions = tokens.layout.positions();
  const Shape shape{tokens.layout.tokens() / compression.ratio};
  Entries entries{compression, Tensor::empty(shape, i32, positions.device()),
                  Tensor::empty(shape, i32, positions.device())};
  launch(find_entries_kernel, positions, tokens.valid, entries.starts, entries.positions, compression.ratio,
         compression.blocks());
  return entries;
}

Tile pooled_token(const Tile& start, const Tile& position, const Scalar& offset,
                  const std::optional<In>& valid) {
  return unless_hidden(where((start >= 0) & (position + offset >= 0), start + offset, -1), valid);
}

Segment visible_entries(const Scalar& token, const In& positions, const Scalar& ratio) {
  const Scalar position = positions.at({token});
  const Scalar first = (token - position) / ratio;
  return {first, first + (position + 1) / ratio};
}

}  // namespace weft::ops
