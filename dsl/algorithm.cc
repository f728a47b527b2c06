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

/// The tile as [n, 2, m], with elements that lie `distance` apart along `axis` in the middle.
Tile in_pairs(const Tile& tile, int axis, int64_t distance) {
  const int64_t inner = distance * stride_of(tile.shape(), axis);
  return tile.reshape({element_count(tile.shape()) / inner / 2, 2, inner});
}

Tile partners(const Tile& words, int axis, int64_t distance) {
  const Tile pairs = in_pairs(words, axis, distance);
  return (pairs ^ reduce(pairs, 1, std::bit_xor())).reshape(words.shape());
}

/// Batcher's bitonic network. It sorts integer keys, and their positions settle ties. No key depends on a
/// position, so a kernel that uses only the values computes no positions.
class BitonicSort {
 public:
  BitonicSort(const char* name, const Operand& tile, int axis, SortOrder order)
      : build_(name, tile.location()),
        tile_(tile),
        axis_(build_.axis(axis, tile_.shape())),
        descending_(order == SortOrder::descending) {}

  [[nodiscard]] TopK all() const { return first(tile_.extent(axis_)); }

  /// Runs need only be as long as the result: see `shorten`.
  [[nodiscard]] TopK first(int64_t count) const {
    const Shape shape = tile_.shape();
    if (count < 1 || count > shape[axis_] || !std::has_single_bit(static_cast<uint64_t>(count)))
      build_.refuse(absl::StrCat("k is ", count, ", needs to be a power of two up to ", shape[axis_]));
    Items items{keys(), positions_along(shape, axis_).broadcast(shape)};
    for (int64_t length = 2; length <= count; length *= 2) merge(items, length);
    const Items kept = shorten(items, count);
    return {values_of(kept.keys), kept.positions};
  }

 private:
  struct Items {
    Tile keys;
    Tile positions;
  };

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

  /// Sorts each bitonic run of `length`, upwards and downwards in turn.
  void merge(Items& items, int64_t length) const {
    auto& [keys, positions] = items;
    const Tile place = positions_along(keys.shape(), axis_);
    const Tile falls = (place & length) != 0;
    for (int64_t distance = length / 2; distance > 0; distance /= 2) {
      const Items other{partners(keys, axis_, distance), partners(positions, axis_, distance)};
      const Tile keeps_later = ((place & distance) != 0) ^ falls;
      const Tile other_precedes =
          (other.keys < keys) | ((other.keys == keys) & (other.positions < positions));
      positions = where(other_precedes ^ keeps_later, other.positions, positions);
      keys = where((other.keys < keys) ^ keeps_later, other.keys, keys);
    }
  }

  /// Reduces sorted runs of `count` to one. Of a rising run and the falling one after it, the earlier item of
  /// each pair makes a bitonic run that holds the earlier half.
  [[nodiscard]] Items shorten(const Items& items, int64_t count) const {
    Shape shape = items.keys.shape();
    if (shape[axis_] == count) return items;
    shape[axis_] /= 2;
    const Tile keys = in_pairs(items.keys, axis_, count);
    const Tile least = min(keys, 1);
    const Tile positions = where(keys == least, in_pairs(items.positions, axis_, count), tile_.extent(axis_));
    Items earlier{least.reshape(shape), min(positions, 1).reshape(shape)};
    merge(earlier, count);
    return shorten(earlier, count);
  }

  Builder build_;
  Tile tile_;
  int axis_;
  bool descending_;
};

}  // namespace

Tile sort(const Operand& tile, int axis, SortOrder order) {
  return BitonicSort("sort", tile, axis, order).all().values;
}

Tile argsort(const Operand& tile, int axis, SortOrder order) {
  return BitonicSort("argsort", tile, axis, order).all().indices;
}

TopK top_k(const Operand& tile, int axis, int64_t k) {
  return BitonicSort("top_k", tile, axis, SortOrder::descending).first(k);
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
    words = partners(words, axis, distance);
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
