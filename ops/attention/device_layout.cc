#include "weft/ops/attention/device_layout.h"

#include <algorithm>

#include "weft/jit/launch.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kListed = 128;

void bound_offsets_kernel(In ends, Scalar limit, Out offsets, bool covers) {
  for ([[maybe_unused]] const Scalar only : grid(1).warps(1)) {
    Scalar highest = 0;
    for (Scalar first : range(0, offsets.size(0), kListed)) {
      const Tile place = first + iota(kListed);
      Tile values = clamp(ends.at({place - 1}), highest, limit).to(i32);
      if (covers) values = where(place == ends.size(0), limit, values);
      values = scan(values, 0, [](const Scalar& a, const Scalar& b) { return maximum(a, b); });
      offsets.store({first}, values);
      highest = max(values);
    }
  }
}

void cut_documents_kernel(In offsets, Scalar height, Out tiles) {
  for (Scalar document : grid(offsets.size(0) - 1).warps(1)) {
    Scalar before = 0;
    for (Scalar first : range(0, document, kListed)) {
      const Tile lengths = offsets.load({first + 1}, {kListed}) - offsets.load({first}, {kListed});
      before += sum(where(first + iota(kListed) < document, ceil_div(lengths, height), 0));
    }
    const Scalar begin = offsets.at({document});
    const Scalar end = offsets.at({document + 1});
    const Out own = tiles.slice({before, before + ceil_div(end - begin, height)});
    for (Scalar first : range(0, own.size(0), kListed)) {
      own.select(1, 0).store({first}, begin.broadcast({kListed}));
      own.select(1, 1).store({first}, end.broadcast({kListed}));
      own.select(1, 2).store({first}, (first + iota(kListed)) * height);
    }
  }
}

/// A tile's place is the number of tiles that go before it.
void sort_tiles_kernel(In tiles, Out sorted, bool by_tokens_before) {
  constexpr int64_t kOwn = 32;
  const auto work = [&](const Scalar& first, int64_t count) {
    const auto column = [&](int i) { return tiles.select(1, i).load({first}, {count}); };
    const Tile length = column(1) - column(0);
    return where(length == 0, -1, by_tokens_before ? column(2) : length - column(2));
  };
  for (Scalar first : dsl::tiles(tiles.size(0), kOwn)) {
    const Tile own = work(first, kOwn).column();
    const Tile number = (first + iota(kOwn)).column();
    Tile places = zeros({kOwn, 1}, i32);
    for (Scalar other : range(0, tiles.size(0), kListed)) {
      const Tile theirs = work(other, kListed).row();
      const Tile is_earlier = (other + iota(kListed)).row() < number;
      places += sum(where(is_earlier, theirs >= own, theirs > own).to(i32), 1);
    }
    // Past the list's end, a tile is empty and later than all others, so its place is past the end too.
    sorted.store({places, 0}, tiles.load({first, 0}, {kOwn, 4}));
  }
}

}  // namespace

Tensor bounded_offsets(const Tensor& ends, int64_t limit, bool covers) {
  Tensor offsets = Tensor::empty({ends.size(0) + 1}, i32, ends.device());
  launch(bound_offsets_kernel, ends, limit, offsets, covers);
  return offsets;
}

Tensor cut_documents(const Tensor& offsets, int64_t tokens, int64_t height) {
  const int64_t count = offsets.size(0) - 1;
  // Each document ends in at most one tile that is not full.
  const int64_t most = std::min(tokens, (tokens + count * (height - 1)) / height);
  Tensor tiles = Tensor::zeros({most, 3}, i32, offsets.device());
  launch(cut_documents_kernel, offsets, height, tiles);
  return tiles;
}

Tensor sort_tiles(const Tensor& tiles, bool by_tokens_before) {
  Tensor sorted = Tensor::empty({tiles.size(0), 3}, i32, tiles.device());
  launch(sort_tiles_kernel, tiles, sorted, by_tokens_before);
  return sorted;
}

}  // namespace weft::ops
