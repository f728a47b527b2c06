// Tiles, the values that a kernel computes with.
#pragma once

#include <concepts>
#include <cstdint>
#include <source_location>
#include <type_traits>
#include <variant>

#include "weft/dsl/dtype.h"
#include "weft/dsl/shape.h"

namespace weft::dsl {

using Location = std::source_location;
class Operand;

template <class T>
concept Number = std::is_arithmetic_v<T>;

/// A variable that holds a block of up to four axes, each extent a power of two. A copy is a new
/// variable. Assignment broadcasts and converts the value, so the shape and dtype never change. It
/// refuses to cut a float down to an integer.
class Tile {
 public:
  /// A scalar constant: bool, f32, or i32 unless it needs i64.
  template <Number T>
  Tile(T value, Location location = Location::current());  // NOLINT(*-explicit-*)
  explicit Tile(const Operand& value);
  Tile(const Tile& other, Location location = Location::current());
  ~Tile() = default;

  /// Takes a copy, whose constructor sees the line of the assignment.
  Tile& operator=(Tile other);

  /// A traced value is not known while tracing: branch with `when`, or choose with `where`.
  explicit operator bool() const = delete;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] Shape shape() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] int64_t extent(int axis, Location location = Location::current()) const;

  /// Converts the values. Floats round to nearest, or towards zero into an integer. A cast to FP8 saturates.
  [[nodiscard]] Tile to(DType dtype, Location location = Location::current()) const;
  /// Reads the bits as another type of the same size.
  [[nodiscard]] Tile bitcast(DType dtype, Location location = Location::current()) const;

  [[nodiscard]] Tile reshape(const Shape& shape, Location location = Location::current()) const;
  [[nodiscard]] Tile broadcast(const Shape& shape, Location location = Location::current()) const;
  /// The same elements as one column [n, 1], or as one row [1, n].
  [[nodiscard]] Tile column(Location location = Location::current()) const;
  [[nodiscard]] Tile row(Location location = Location::current()) const;
  /// Swaps the last two axes.
  [[nodiscard]] Tile transposed(Location location = Location::current()) const;
  /// Axis i of the result is axis `axes[i]` of this tile.
  [[nodiscard]] Tile permuted(const Shape& axes, Location location = Location::current()) const;
  /// `extent` positions of `axis`, from `start`, which is a multiple of `extent`.
  [[nodiscard]] Tile slice(int axis, int64_t start, int64_t extent,
                           Location location = Location::current()) const;

 private:
  friend class Tracer;
  struct Variable {
    int32_t index;
    uint32_t trace;
  };
  explicit Tile(Variable variable) : variable_(variable) {}

  Variable variable_;
};

/// A tile of rank 0.
using Scalar = Tile;

/// A tile or a C++ number, with the place where the author wrote it. A number takes the type of the
/// tile beside it when it fits.
class Operand {
 public:
  struct Traced {
    int32_t value;
  };
  using Content = std::variant<Traced, bool, int64_t, double>;

  // NOLINTBEGIN(*-explicit-*)
  Operand(const Tile& tile, Location location = Location::current());
  template <Number T>
  Operand(T value, Location location = Location::current()) : location_(location) {
    if constexpr (std::same_as<T, bool>) {
      content_ = value;
    } else if constexpr (std::integral<T>) {
      content_ = static_cast<int64_t>(value);
    } else {
      content_ = static_cast<double>(value);
    }
  }
  // NOLINTEND(*-explicit-*)

  [[nodiscard]] const Content& content() const { return content_; }
  [[nodiscard]] Location location() const { return location_; }

 private:
  Content content_;
  Location location_;
};

template <Number T>
Tile::Tile(T value, Location location) : Tile(Operand(value, location)) {}

Tile full(const Shape& shape, const Operand& value, DType dtype = f32);
Tile zeros(const Shape& shape, DType dtype = f32, Location location = Location::current());
/// 0, 1, ..., extent - 1 in i32.
Tile iota(int64_t extent, Location location = Location::current());

/// Puts two tiles of one shape end to end.
Tile concat(const Operand& first, const Operand& second, int axis);
/// Interleaves two tiles of one shape along the last axis, whose extent doubles.
Tile join(const Operand& even, const Operand& odd);

struct Pair {
  Tile first;
  Tile second;
};
/// The inverse of `join`.
Pair split(const Operand& tile);

/// Reads each of the i32 or u32 `words` as two f16 or bf16, the low one first. The last axis's extent
/// doubles.
Tile unpack(const Operand& words, DType half);

}  // namespace weft::dsl
