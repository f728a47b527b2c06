#include "weft/dsl/tile.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {
namespace {

using ir::OpKind;

Shape identity_axes(int rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

ir::Value concatenate(const Builder& build, ir::Value first, ir::Value second, int axis) {
  ir::Type type = build.type(first);
  axis = build.axis(axis, type.shape);
  type.shape[axis] *= 2;
  return build.emit(OpKind::concat, {first, second}, type, {axis});
}

ir::Type same_type(const Builder& build, const Operand& a, const Operand& b) {
  if (build.type(a) != build.type(b)) {
    build.refuse(absl::StrCat("got ", to_string(build.type(a)), " and ", to_string(build.type(b)),
                              ", needs one type"));
  }
  return build.type(a);
}

}  // namespace

Operand::Operand(const Tile& tile, Location location)
    : content_(Traced{Tracer::current().read(tile, location)}), location_(location) {}

Tile::Tile(const Operand& value)
    : variable_(Tracer::current().declare(Builder("Tile", value.location()).value(value)).variable_) {}

Tile::Tile(const Tile& other, Location location) : Tile(Operand(other, location)) {}

Tile& Tile::operator=(Tile other) {
  Tracer& tracer = Tracer::current();
  const Builder build("assignment", tracer.last_location());
  if (is_float(other.dtype()) && !is_float(dtype())) {
    build.refuse(absl::StrCat("got ", to_string(other.dtype()), " for a variable of ", to_string(dtype()),
                              "; declare it as a float, as in `Scalar total = 0.0F`, or convert with `to`"));
  }
  const size_t earlier = tracer.ops().size();
  const bool is_number = earlier > 0 && tracer.ops().back().kind == OpKind::constant &&
                         tracer.ops().back().result() == build.value(other);
  const ir::Value value = build.value(other, tracer.type(*this));
  for (ir::Op& conversion : std::span(tracer.ops()).subspan(earlier)) conversion.implicit = !is_number;
  tracer.write(*this, value);
  return *this;
}

DType Tile::dtype() const { return Tracer::current().type(*this).dtype; }
Shape Tile::shape() const { return Tracer::current().type(*this).shape; }
int Tile::rank() const { return Tracer::current().type(*this).rank(); }

int64_t Tile::extent(int axis, Location location) const {
  return shape()[Builder("extent", location).axis(axis, shape())];
}

Tile Tile::to(DType dtype, Location location) const {
  const Builder build("to", location);
  return build.tile(build.value({*this, location}, dtype));
}

Tile Tile::bitcast(DType dtype, Location location) const {
  const Builder build("bitcast", location);
  const DType from = this->dtype();
  if (size_of(from) != size_of(dtype) || from == boolean || dtype == boolean) {
    build.refuse(absl::StrCat("the bits of ", to_string(from), " cannot be read as ", to_string(dtype)));
  }
  return build.tile(build.emit(OpKind::bitcast, {build.value({*this, location})}, {dtype, shape()}));
}

Tile Tile::reshape(const Shape& shape, Location location) const {
  const Builder build("reshape", location);
  return build.tile(build.reshape(build.value({*this, location}), shape));
}

Tile Tile::broadcast(const Shape& shape, Location location) const {
  const Builder build("broadcast", location);
  return build.tile(build.broadcast(build.value({*this, location}), shape));
}

Tile Tile::column(Location location) const { return reshape({element_count(shape()), 1}, location); }
Tile Tile::row(Location location) const { return reshape({1, element_count(shape())}, location); }

Tile Tile::transposed(Location location) const {
  const Builder build("transposed", location);
  Shape axes = identity_axes(rank());
  std::swap(axes[build.axis(-2, shape())], axes[build.axis(-1, shape())]);
  return permuted(axes, location);
}

Tile Tile::permuted(const Shape& axes, Location location) const {
  const Builder build("permuted", location);
  const Shape from = shape();
  if (!std::ranges::is_permutation(axes, identity_axes(rank()))) {
    build.refuse(absl::StrCat(to_string(axes), " is no order of the axes of ", to_string(from)));
  }
  Shape to;
  for (const int64_t axis : axes) to.push_back(from[axis]);
  return build.tile(build.emit(OpKind::transpose, {build.value({*this, location})}, {dtype(), to}, axes));
}

Tile Tile::slice(int axis, int64_t start, int64_t extent, Location location) const {
  const Builder build("slice", location);
  Shape to = shape();
  axis = build.axis(axis, to);
  if (extent < 1 || start < 0 || start % extent != 0 || start + extent > to[axis]) {
    build.refuse(absl::StrCat(extent, " positions from ", start, " on axis ", axis, " of ", to_string(to),
                              " need to fit, and to start at a multiple of their count"));
  }
  if (std::exchange(to[axis], extent) == extent) return {*this, location};
  return build.tile(
      build.emit(OpKind::slice, {build.value({*this, location})}, {dtype(), to}, {axis, start}));
}

Tile full(const Shape& shape, const Operand& value, DType dtype) {
  const Builder build("full", value.location());
  return build.tile(build.value(value, {dtype, shape}));
}

Tile zeros(const Shape& shape, DType dtype, Location location) { return full(shape, {0, location}, dtype); }

Tile iota(int64_t extent, Location location) {
  const Builder build("iota", location);
  return build.tile(build.emit(OpKind::iota, {}, {i32, {extent}}));
}

Tile concat(const Operand& first, const Operand& second, int axis) {
  const Builder build("concat", first.location());
  same_type(build, first, second);
  return build.tile(concatenate(build, build.value(first), build.value(second), axis));
}

Tile join(const Operand& even, const Operand& odd) {
  const Builder build("join", even.location());
  Shape shape = same_type(build, even, odd).shape;
  const Shape column{element_count(shape), 1};
  shape[build.axis(-1, shape)] *= 2;
  const ir::Value pairs = concatenate(build, build.reshape(build.value(even), column),
                                      build.reshape(build.value(odd), column), 1);
  return build.tile(build.reshape(pairs, shape));
}

Pair split(const Operand& tile) {
  const Location here = tile.location();
  const Builder build("split", here);
  Shape half = build.type(tile).shape;
  int64_t& last = half[build.axis(-1, half)];
  if (last < 2) build.refuse(absl::StrCat("the last axis of ", to_string(half), " has no pairs"));
  last /= 2;
  const Tile pairs = Tile(tile).reshape({element_count(half), 2}, here);
  return {pairs.slice(1, 0, 1, here).reshape(half, here), pairs.slice(1, 1, 1, here).reshape(half, here)};
}

Tile unpack(const Operand& words, DType half) {
  const Builder build("unpack", words.location());
  const ir::Type from = build.type(words);
  if ((from.dtype != i32 && from.dtype != u32) || from.rank() == 0 || !is_half(half)) {
    build.refuse(absl::StrCat("got ", to_string(from), " and ", to_string(half),
                              ", needs a tile of i32 or u32, and f16 or bf16"));
  }
  const auto low_bits = [&](const Operand& of) {
    return build.tile(build.emit(OpKind::bitcast, {build.value(of, u32)}, {half, from.shape}));
  };
  return join({low_bits(words), build.location()}, low_bits(words >> 16));
}

}  // namespace weft::dsl
