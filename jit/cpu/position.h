// Which elements of a tile a register holds.
//
// Extents are powers of two, so an element's row-major number is a string of bits, and each axis owns
// a run of them. Inside a loop nest, every bit is a constant, a bit of the lane's number or a bit of a
// loop's counter. A reshape keeps the string, a transposition permutes it, a broadcast drops bits and
// a slice adds constant ones, so no rearrangement moves data.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cpu/builder.h"

namespace weft::jit::cpu {

/// Places in the string of bits, counted from the least significant.
using Places = std::vector<int>;
/// For each place, how far its bit moves through memory.
using Strides = std::vector<int64_t>;

/// These list the least significant place first.
Places places_of(const Shape& shape);
Places places_of(const Shape& shape, int axis);
Places without(Places places, const Places& removed);
Places first(Places places, size_t count);

Strides dense_strides(const Shape& shape);
/// Strides that give an element's coordinate on the axis that owns `places`.
Strides coordinate_strides(const Shape& shape, const Places& places);

struct Bit {
  enum class Source : uint8_t { constant, lane, counter };

  Source source = Source::constant;
  /// The constant, or which bit of the lane's number or of the counter.
  int number = 0;
  /// The counter's name, and whether it has no higher bit.
  std::string counter;
  bool highest = false;

  bool operator==(const Bit&) const = default;
};

struct Position {
  std::vector<Bit> bits;
  int lanes = 1;
  /// The counter of the nest's innermost loop; empty if it has none.
  std::string innermost;

  /// The first element of a tile.
  explicit Position(const Shape& shape = {}) : bits(ir::log2_of(element_count(shape))) {}

  /// Spreads `places` over the lanes.
  [[nodiscard]] Position with_lanes(const Places& places) const;
  [[nodiscard]] Position with_constant(const Places& places, int64_t value) const;
  /// The lower (0) or upper (1) half of the lanes.
  [[nodiscard]] Position half(int which) const;
  /// A position in another tile, whose bits are these of this one.
  [[nodiscard]] Position selected(const Places& places) const;
  /// The position in a tile of shape `source` that a broadcast to this one's, `result`, reads.
  [[nodiscard]] Position before_broadcast(const Shape& source, const Shape& result) const;

  /// Whether the innermost loop moves it along any place whose stride is not zero.
  [[nodiscard]] bool varies(const Strides& strides) const;
  /// The i64 sum of the strides of the set bits, with the lanes' bits taken as zero.
  [[nodiscard]] Reg offset(Builder& b, const Strides& strides) const;
  /// What the lanes' bits add to that, for each lane.
  [[nodiscard]] std::vector<int> lane_offsets(const Strides& strides) const;

  bool operator==(const Position&) const = default;
};

/// Writes a loop that takes `places` through all their values, or through those below `limit`.
void for_each(Builder& b, const Position& outer, const Places& places,
              const std::function<void(const Position&)>& body, const std::optional<Reg>& limit = {});

}  // namespace weft::jit::cpu
