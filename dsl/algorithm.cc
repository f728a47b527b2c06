// All but `histogram` are made of the language's primitives.
//
// Sorting and flipping rest on one step, in which each element sees its partner: the element whose position
// differs in one bit. A reshape makes that bit an axis, and the partner is the element XORed with the
// reduction of the pair by XOR. No layout changes on the way, so on a GPU the step is free within a thread,
// and one shuffle within a warp.
#include "weft/dsl/algorithm.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

/// 0, 1, 2, ... along `axis`, in a tile that broadcasts to `shape`.
Tile positions_along(const Shape& shape, int axis) {
  Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  return iota(shape[axis]).reshape(along);
}

int64_t stride_of(const Shape& shape, int axis) {
  return element_count({shape.begin() + axis + 1, shape.end()});
}

Tiles map_tiles(const Tiles& tiles, const std::function<Tile(const Tile&)>& function) {
  Tiles results;
  for (const Tile& tile : tiles) results.push_back(function(tile));
  return results;
}

Tiles zip_tiles(const Tiles& a, const Tiles& b, const Combiner& function) {
  Tiles results;
  for (size_t i = 0; i < a.size(); ++i) results.push_back(function(a[i], b[i]));
  return results;
}

/// The signed integer of a float's size.
DType bits_type(DType dtype) {
  if (size_of(dtype) == 1) return i8;
  return size_of(dtype) == 2 ? i16 : i32;
}

/// Integers that arithmetic does not widen, from which `from_words` gives the tile back.
Tile to_words(const Tile& tile) {
  const DType dtype = tile.dtype();
  return is_float(dtype) ? tile.bitcast(bits_type(dtype)).to(i32) : tile.to(widened(dtype));
}

Tile from_words(const Tile& words, DType dtype) {
  return is_float(dtype) ? words.to(bits_type(dtype)).bitcast(dtype) : words.to(dtype);
}

/// The tiles as [n, 2, m], with elements that lie `distance` apart along `axis` in the middle.
Tiles in_pairs(const Tiles& tiles, int axis, int64_t distance) {
  const Shape shape = tiles[0].shape();
  const int64_t inner = distance * stride_of(shape, axis);
  return map_tiles(
      tiles, [&](const Tile& tile) { return tile.reshape({element_count(shape) / inner / 2, 2, inner}); });
}

Tiles partners(const Tiles& words, int axis, int64_t distance) {
  const auto exclusive_or = [](const Tiles& a, const Tiles& b) { return zip_tiles(a, b, std::bit_xor()); };
  const Tiles pairs = in_pairs(words, axis, distance);
  return map_tiles(exclusive_or(pairs, reduce(pairs, 1, exclusive_or)),
                   [&](const Tile& tile) { return tile.reshape(words[0].shape()); });
}

/// Batcher's bitonic network. It sorts items: integer keys, and perhaps positions that settle ties.
class BitonicSort {
 public:
  BitonicSort(const char* name, const Operand& tile, int axis, SortOrder order)
      : build_(name, tile.location()),
        tile_(tile),
        axis_(build_.axis(axis, tile_.shape())),
        descending_(order == SortOrder::descending) {}

  [[nodiscard]] int64_t extent() const { return tile_.extent(axis_); }

  [[nodiscard]] Tile values() const { return values_of(first({keys()}, extent())[0]); }

  [[nodiscard]] TopK values_and_indices(int64_t count) const {
    if (count < 1 || count > extent() || !std::has_single_bit(static_cast<uint64_t>(count)))
      build_.refuse(absl::StrCat("k is ", count, ", needs to be a power of two up to ", extent()));
    const Shape shape = tile_.shape();
    const Tiles items = first({keys(), positions_along(shape, axis_).broadcast(shape)}, count);
    return {values_of(items[0]), items[1]};
  }

 private:
  [[nodiscard]] int64_t magnitude_bits() const { return ir::integer_range(bits_type(tile_.dtype())).second; }

  /// Negative floats fall as their bits rise. This step is its own inverse.
  [[nodiscard]] Tile in_rising_order(const Tile& words) const {
    return is_float(tile_.dtype()) ? where(words < 0, words ^ magnitude_bits(), words) : words;
  }

  [[nodiscard]] Tile keys() const {
    const Tile words = to_words(tile_);
    const Tile rising =
        in_rising_order(is_float(tile_.dtype()) ? where(is_nan(tile_), magnitude_bits(), words) : words);
    return descending_ ? ~rising : rising;
  }

  [[nodiscard]] Tile values_of(const Tile& keys) const {
    return from_words(in_rising_order(descending_ ? ~keys : keys), tile_.dtype());
  }

  static Tile precedes(const Tiles& a, const Tiles& b) {
    return a.size() == 1 ? a[0] < b[0] : (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]));
  }

  static Tiles choose(const Tile& condition, const Tiles& a, const Tiles& b) {
    return zip_tiles(a, b, [&](const Tile& x, const Tile& y) { return where(condition, x, y); });
  }

  /// Sorts each bitonic run of `length`, upwards and downwards in turn.
  [[nodiscard]] Tiles merge(Tiles items, int64_t length) const {
    const Tile position = positions_along(items[0].shape(), axis_);
    const Tile falls = (position & length) != 0;
    for (int64_t distance = length / 2; distance > 0; distance /= 2) {
      const Tiles others = partners(items, axis_, distance);
      const Tile keeps_later = ((position & distance) != 0) ^ falls;
      items = choose(precedes(others, items) ^ keeps_later, others, items);
    }
    return items;
  }

  /// Of a rising run and the falling one after it, the earlier item of each pair makes a bitonic run that
  /// holds the earlier half. So runs need only be as long as the result.
  [[nodiscard]] Tiles first(Tiles items, int64_t count) const {
    for (int64_t length = 2; length <= count; length *= 2) items = merge(std::move(items), length);
    const auto earlier = [](const Tiles& a, const Tiles& b) { return choose(precedes(a, b), a, b); };
    for (Shape shape = tile_.shape(); shape[axis_] > count;) {
      shape[axis_] /= 2;
      items = merge(map_tiles(reduce(in_pairs(items, axis_, count), 1, earlier),
                              [&](const Tile& tile) { return tile.reshape(shape); }),
                    count);
    }
    return items;
  }

  Builder build_;
  Tile tile_;
  int axis_;
  bool descending_;
};

}  // namespace

Tile sort(const Operand& tile, int axis, SortOrder order) {
  return BitonicSort("sort", tile, axis, order).values();
}

Tile argsort(const Operand& tile, int axis, SortOrder order) {
  const BitonicSort network("argsort", tile, axis, order);
  return network.values_and_indices(network.extent()).indices;
}

TopK top_k(const Operand& tile, int axis, int64_t k) {
  return BitonicSort("top_k", tile, axis, SortOrder::descending).values_and_indices(k);
}

Tile argmin(const Operand& tile, int axis) {
  const Tile values(tile);
  axis = Builder("argmin", tile.location()).axis(axis, values.shape());
  return argmax(is_float(values.dtype()) ? -values : ~values, axis);
}

Tile histogram(const Operand& tile, int64_t bins) {
  const Builder build("histogram", tile.location());
  const ir::Type type = build.type(tile);
  if (is_float(type.dtype)) build.refuse(absl::StrCat("got ", to_string(type), ", needs integers"));
  build.check_shape({bins});
  const Tile values = Tile(tile).reshape({type.elements()});
  if (bins == 1) return sum(values == 0, 0);
  // Truncation could bring a wide value back into a bin.
  const Tile narrow = (type.dtype == i64 ? clamp(values, -1, bins) : values).to(i32);
  return build.tile(build.emit(ir::OpKind::histogram, {build.value(narrow)}, {i32, {bins}}));
}

Tile flip(const Operand& tile, int axis) {
  const Tile values(tile);
  axis = Builder("flip", tile.location()).axis(axis, values.shape());
  Tile words = to_words(values);
  for (int64_t distance = 1; distance < values.extent(axis); distance *= 2)
    words = partners({words}, axis, distance)[0];
  return from_words(words, values.dtype());
}

Tile gather(const Operand& tile, int axis, const Operand& indices) {
  const Builder build("gather", tile.location());
  const ir::Type source = build.type(tile);
  const ir::Type chosen = build.type(indices);
  axis = build.axis(axis, source.shape);
  bool suits = is_integer(chosen.dtype) && chosen.rank() == source.rank();
  for (int other = 0; suits && other < source.rank(); ++other) {
    const auto [fewer, more] = std::minmax(source.shape[other], chosen.shape[other]);
    suits = other == axis || fewer == more || fewer == 1;
  }
  if (!suits) {
    build.refuse(absl::StrCat("got ", to_string(source), " and indices ", to_string(chosen),
                              ", needs integers of that rank whose axes other than ", axis, " broadcast"));
  }
  Tiles sums{(Tile(indices).to(i32) & (source.shape[axis] - 1)) * stride_of(source.shape, axis)};
  for (int other = 0; other < source.rank(); ++other) {
    if (other != axis)
      sums.push_back(sums.back() + positions_along(source.shape, other) * stride_of(source.shape, other));
  }
  return lookup(Tile(tile).reshape({source.elements()}), sums.back());
}

Tile shift(const Operand& tile, int axis, const Operand& offset, const Operand& fill) {
  const Builder build("shift", tile.location());
  const auto [dtype, shape] = build.type(tile);
  axis = build.axis(axis, shape);
  build.need_integer_scalar("the offset", offset);
  const Tile source = positions_along(shape, axis) - offset;
  return where((source >= 0) & (source < shape[axis]), gather(tile, axis, source),
               build.tile(build.value(fill, {dtype, shape})));
}

Tile reverse_scan(const Operand& tile, int axis, const Combiner& combine) {
  return flip(scan(flip(tile, axis), axis, combine), axis);
}

Tiles reverse_scan(const Tiles& tiles, int axis, const TupleCombiner& combine, Location location) {
  const Builder build("reverse_scan", location);
  const Shape shape = build.common_shape({tiles.begin(), tiles.end()});
  const auto flipped = [&](const Tile& tile) { return flip(tile.broadcast(shape), axis); };
  return map_tiles(scan(map_tiles(tiles, flipped), axis, combine, location), flipped);
}

Tile reverse_cumsum(const Operand& tile, int axis) { return flip(cumsum(flip(tile, axis), axis), axis); }

}  // namespace weft::dsl
