#include "weft/dsl/view.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/dsl/builder.h"
#include "weft/dsl/math.h"
#include "weft/dsl/printer.h"

namespace weft::dsl {

using ir::OpKind;
using Kind = ir::Access::Kind;

namespace {

/// That of the first index, or else of the fill value. GCC 14 converts a list of plain numbers inside the
/// standard library, so those do not know the author's line.
Location location_of_load(const Indices& indices, const Operand& fill) {
  const Location of_fill = Tracer::current().locate(fill.location());
  return indices.empty() ? of_fill : Tracer::current().locate(indices.front().location());
}

}  // namespace

/// Turns a view and the author's indices into a memory operation.
class AccessBuilder : public Builder {
 public:
  AccessBuilder(const char* name, const View& view, Location location)
      : Builder(name, location), view_(&view), parameter_(tracer().kernel().parameters.at(view.parameter_)) {
    tracer().views().use(view.variable_, this->location());
  }

  [[nodiscard]] DType index_type() const { return tracer().kernel().index_type; }

  [[nodiscard]] Tile to_index(const Operand& operand) const {
    const DType dtype = type(operand).dtype;
    if (!is_integer(dtype))
      refuse(absl::StrCat("an index is ", to_string(type(operand)), ", needs to be an integer"));
    if (dtype != i64 || index_type() == i64) return tile(value(operand, index_type()));
    // An index beyond 32 bits stays outside the view, where truncation could bring it back in.
    constexpr int64_t kFar = (int64_t{1} << 31) - (int64_t{1} << 23);
    return clamp(operand, -kFar, kFar).to(i32, location());
  }

  [[nodiscard]] Scalar window_begin(size_t d) const {
    const ir::Value begin = view_->dimensions_[d].begin;
    return tile(begin >= 0 ? begin : value(0, index_type()));
  }

  [[nodiscard]] Scalar window_size(size_t d) const {
    const ir::Value size = view_->dimensions_[d].size;
    return tile(size >= 0
                    ? size
                    : emit(OpKind::size, {}, {index_type()}, {view_->parameter_, static_cast<int64_t>(d)}));
  }

  /// Whether a matrix lies in memory column by column. It is then moved as its transpose, so that
  /// back ends see the contiguous dimension last.
  [[nodiscard]] bool is_column_major() const {
    return view_->rank() == 2 &&
           std::cmp_equal(view_->free_dimension(0, location()), +parameter_.unit_dimension);
  }

  void address_tile(const Indices& origin, const Shape& shape, bool transposed) {
    check_count(origin);
    check_shape(shape);
    if (shape.size() != origin.size()) {
      refuse(absl::StrCat("the tile has shape ", to_string(shape), ", the view has ", origin.size(),
                          " dimensions"));
    }
    shape_ = transposed ? Shape{shape[1], shape[0]} : shape;
    add_dimensions([&](size_t d, int position) {
      const int axis = transposed ? 1 - position : position;
      const Tile index = to_index(origin[position]);
      if (index.rank() == 0) return add(d, Kind::span, axis, index);
      if (element_count(index.shape()) != shape_[axis]) {
        refuse(absl::StrCat("dimension ", position, " has indices of shape ", to_string(index.shape()),
                            ", needs ", shape_[axis], " or a scalar"));
      }
      Shape along(shape_.size(), 1);
      along[axis] = shape_[axis];
      add(d, Kind::gather, -1, index.reshape(along, location()));
    });
  }

  /// The accessed tile has the common shape of `indices` and `also`.
  void address_elements(const Indices& indices, const Indices& also) {
    check_count(indices);
    Indices all = indices;
    all.insert(all.end(), also.begin(), also.end());
    shape_ = common_shape(all);
    add_dimensions([&](size_t d, int position) {
      const Tile index = to_index(indices[position]);
      if (index.rank() == 0) return add(d, Kind::fixed, -1, index);
      Shape padded = index.shape();
      padded.insert(padded.begin(), shape_.size() - padded.size(), 1);
      add(d, Kind::gather, -1, index.reshape(padded, location()));
    });
  }

  Tile load(const Operand& fill) {
    if (type(fill).rank() > 0)
      refuse(absl::StrCat("the fill value is ", to_string(type(fill)), ", needs to be a scalar"));
    if (parameter_.kind != ir::Parameter::Kind::in) need_parallel_loop();
    return tile(
        finish(OpKind::load, value(saturated(fill), parameter_.dtype), {{parameter_.dtype, shape_}}).front());
  }

  void write(View::Write how, const Operand& data) {
    need_parallel_loop();
    if (how != View::Write::store) make_atomic(how, ir::kRelaxed);
    finish(how == View::Write::store ? OpKind::store : OpKind::atomic,
           value(data, {parameter_.dtype, shape_}), {});
  }

  Tile update(View::Write how, const Operand& data, const Operand& expected, std::memory_order order) {
    need_parallel_loop();
    using enum std::memory_order;
    if (order == seq_cst || order == consume)
      refuse("the order needs to be relaxed, acquire, release or acq_rel");
    make_atomic(how, (order == acquire || order == acq_rel ? ir::kAcquire : ir::kRelaxed) |
                         (order == release || order == acq_rel ? ir::kRelease : ir::kRelaxed));
    const ir::Type elements{parameter_.dtype, shape_};
    if (how == View::Write::compare_exchange) op_.operands.push_back(value(expected, elements));
    return tile(finish(OpKind::atomic, value(data, elements), {elements}).front());
  }

  [[nodiscard]] Tile inside() const {
    Tiles conditions{Tile(true)};
    for (size_t d = 0; d < op_.access.dimensions.size(); ++d) {
      const ir::Access::Dimension& dimension = op_.access.dimensions[d];
      Shape along(shape_.size(), 1);
      if (dimension.kind == Kind::span) along[dimension.axis] = shape_[dimension.axis];
      const Tile index = tile(op_.index(d)) + iota(element_count(along)).reshape(along);
      conditions.push_back(conditions.back() & (index >= 0) & (index < tile(op_.window_size(d))));
    }
    return conditions.back().broadcast(shape_, location());
  }

 private:
  using Tiles = std::vector<Tile>;

  /// A float beyond the range of the view's integers stands for the nearest of them, so that -kInfinity is
  /// neutral for a maximum in every dtype.
  [[nodiscard]] Operand saturated(const Operand& fill) const {
    const DType dtype = parameter_.dtype;
    if (!is_float(type(fill).dtype) || is_float(dtype)) return fill;
    if (dtype == boolean) return (fill != 0) & (fill != -kInfinity);
    const auto [lowest, highest] = ir::integer_range(dtype);
    return where(fill <= lowest, full({}, lowest, dtype),
                 where(fill >= highest, full({}, highest, dtype), Tile(fill).to(dtype)));
  }

  void make_atomic(View::Write how, int ordering) {
    const ir::Update update = update_of(how);
    const DType dtype = parameter_.dtype;
    const bool on_bits = ir::info(combiner_of(update).value_or(OpKind::add)).domain == ir::Domain::bits;
    const bool exists =
        dtype == widened(dtype) ? !(on_bits && dtype == f32) : is_half(dtype) && update == ir::Update::add;
    if (!exists) refuse(absl::StrCat("there is no such atomic update of ", to_string(dtype)));
    op_.attributes = {static_cast<int64_t>(update), ordering};
  }

  static ir::Update update_of(View::Write how) {
    switch (how) {
      case View::Write::add: return ir::Update::add;
      case View::Write::min: return ir::Update::min;
      case View::Write::max: return ir::Update::max;
      case View::Write::bit_and: return ir::Update::bit_and;
      case View::Write::bit_or: return ir::Update::bit_or;
      case View::Write::bit_xor: return ir::Update::bit_xor;
      case View::Write::compare_exchange: return ir::Update::compare_exchange;
      case View::Write::exchange:
      case View::Write::store: break;
    }
    return ir::Update::exchange;
  }

  void need_parallel_loop() const {
    if (!tracer().in_parallel_loop())
      refuse("a view that is written can be used only inside the parallel loop");
  }

  void check_count(const Indices& indices) const {
    if (std::ssize(indices) != view_->rank()) {
      refuse(absl::StrCat("the view has rank ", view_->rank(), ", needs that many indices and got ",
                          indices.size()));
    }
  }

  /// Adds the view's fixed dimensions, and calls `add_free(dimension, position)` for the others.
  template <class AddFree>
  void add_dimensions(const AddFree& add_free) {
    int position = 0;
    for (size_t d = 0; d < view_->dimensions_.size(); ++d) {
      if (const ir::Value fixed = view_->dimensions_[d].fixed; fixed >= 0) {
        add(d, Kind::fixed, -1, tile(fixed));
      } else {
        add_free(d, position++);
      }
    }
  }

  void add(size_t d, Kind kind, int axis, Tile index) {
    const bool windowed = view_->dimensions_[d].size >= 0;
    Scalar size = window_size(d);
    if (windowed && kind == Kind::span) {
      // TMA can bound only one end of a window, so a tile that starts before it counts as outside.
      size = where(index < 0, 0, size);
      index = maximum(index, 0);
    }
    op_.access.dimensions.push_back({kind, axis, windowed});
    op_.operands.insert(op_.operands.end(), {value(index), value(window_begin(d)), value(size)});
  }

  ir::Values finish(OpKind kind, ir::Value first_operand, const std::vector<ir::Type>& results) {
    op_.kind = kind;
    op_.operands.front() = first_operand;
    op_.access.parameter = view_->parameter_;
    op_.location = location();
    return tracer().emit(std::move(op_), results);
  }

  const View* view_;
  ir::Parameter parameter_;
  Shape shape_;
  ir::Op op_{.operands = {-1}};
};

View::View(int parameter)
    : parameter_(parameter),
      dimensions_(Tracer::current().kernel().parameters.at(parameter).rank),
      variable_(Tracer::current().views().declare()) {}

View::View(const View& other)
    : parameter_(other.parameter_),
      dimensions_(other.dimensions_),
      variable_(Tracer::current().views().declare()) {
  Tracer::current().views().assign(variable_, other.variable_);
}

View& View::operator=(const View& other) {
  if (this == &other) return *this;
  parameter_ = other.parameter_;
  dimensions_ = other.dimensions_;
  Tracer::current().views().assign(variable_, other.variable_);
  return *this;
}

DType View::dtype() const { return Tracer::current().kernel().parameters[parameter_].dtype; }

int View::rank() const {
  return static_cast<int>(std::ranges::count_if(dimensions_, [](const Dimension& d) { return d.fixed < 0; }));
}

size_t View::free_dimension(int dimension, Location location) const {
  int left = dimension < 0 ? dimension + rank() : dimension;
  for (size_t d = 0; d < dimensions_.size(); ++d) {
    if (dimensions_[d].fixed < 0 && left-- == 0) return d;
  }
  fail(location, absl::StrCat("a view of ", rank(), " dimensions has no dimension ", dimension));
}

Scalar View::size(int dimension, Location location) const {
  return AccessBuilder("size", *this, location).window_size(free_dimension(dimension, location));
}

void View::fix(int dimension, const Operand& index) {
  const AccessBuilder build("select", *this, index.location());
  build.need_integer_scalar("the index", index);
  dimensions_[free_dimension(dimension, index.location())].fixed = build.value(build.to_index(index));
  build.tracer().views().change(variable_);
}

void View::narrow(int dimension, const Segment& segment, Location location) {
  const AccessBuilder build("slice", *this, location);
  build.need_integer_scalar("the begin", segment.begin);
  build.need_integer_scalar("the end", segment.end);
  const size_t d = free_dimension(dimension, location);
  const Scalar size = build.window_size(d);
  const Scalar begin = clamp(build.to_index(segment.begin), 0, size);
  const Scalar end = clamp(build.to_index(segment.end), begin, size);
  dimensions_[d].begin = build.value(build.window_begin(d) + begin);
  dimensions_[d].size = build.value(end - begin);
  build.tracer().views().change(variable_);
}

Tile View::inside(const Indices& origin, const Shape& shape, Location location) const {
  AccessBuilder build("inside", *this, location);
  build.address_tile(origin, shape, false);
  return build.inside();
}

Tile View::load_tile(const Indices& origin, const Shape& shape, const Operand& fill) const {
  AccessBuilder build("load", *this, location_of_load(origin, fill));
  const bool transposed = build.is_column_major();
  build.address_tile(origin, shape, transposed);
  return transposed ? build.load(fill).transposed(build.location()) : build.load(fill);
}

Tile View::load_elements(const Indices& indices, const Operand& fill) const {
  AccessBuilder build("at", *this, location_of_load(indices, fill));
  build.address_elements(indices, {});
  return build.load(fill);
}

void View::write_tile(Write how, const Indices& origin, const Operand& tile) const {
  AccessBuilder build("store", *this, tile.location());
  const bool transposed = build.is_column_major();
  build.address_tile(origin, build.type(tile).shape, transposed);
  build.write(how, transposed ? Operand(Tile(tile).to(dtype()).transposed(), tile.location()) : tile);
}

void View::write_elements(Write how, const Indices& indices, const Operand& tile) const {
  AccessBuilder build("store_at", *this, tile.location());
  build.address_elements(indices, {tile});
  build.write(how, tile);
}

Tile View::update_elements(Write how, const Indices& indices, const Operand& tile, const Operand& expected,
                           Order order) const {
  AccessBuilder build("atomic update", *this, tile.location());
  build.address_elements(indices, {tile, expected});
  return build.update(how, tile, expected, order);
}

}  // namespace weft::dsl
