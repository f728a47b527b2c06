// Views, a kernel's only way to memory. Outside a view a load gives a fill value and a store is
// dropped, so accesses need no masks.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "weft/dsl/tile.h"

namespace weft::dsl {

/// One entry for each dimension of a view. In `load` and `store`, a scalar is where the tile starts
/// on that dimension, and a tile with as many elements as the extent there lists the positions: that
/// gathers or scatters rows.
using Indices = std::vector<Operand>;

/// The positions [begin, end).
struct Segment {
  Scalar begin;
  Scalar end;
};

/// What the three kinds of view share. Which memory a view names is fixed while the kernel is recorded, so it
/// cannot carry an assignment out of a branch, or round a loop. A kernel that tries throws a TraceError.
class View {
 public:
  View(const View& other);
  View& operator=(const View& other);
  ~View() = default;

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] int rank() const;
  [[nodiscard]] Scalar size(int dimension, Location location = Location::current()) const;
  /// Which elements of a tile at `origin` lie inside this view.
  [[nodiscard]] Tile inside(const Indices& origin, const Shape& shape,
                            Location location = Location::current()) const;

 protected:
  enum class Write : uint8_t { store, add, min, max, bit_and, bit_or, bit_xor, exchange, compare_exchange };
  using Order = std::memory_order;

  explicit View(int parameter);

  void fix(int dimension, const Operand& index);
  void narrow(int dimension, const Segment& segment, Location location);
  [[nodiscard]] Tile load_tile(const Indices& origin, const Shape& shape, const Operand& fill) const;
  [[nodiscard]] Tile load_elements(const Indices& indices, const Operand& fill) const;
  void write_tile(Write how, const Indices& origin, const Operand& tile) const;
  void write_elements(Write how, const Indices& indices, const Operand& tile) const;
  [[nodiscard]] Tile update_elements(Write how, const Indices& indices, const Operand& tile,
                                     const Operand& expected, Order order) const;

 private:
  friend class AccessBuilder;
  /// IR values, or -1.
  struct Dimension {
    int32_t fixed = -1;
    int32_t begin = -1;
    int32_t size = -1;
  };

  [[nodiscard]] size_t free_dimension(int dimension, Location location) const;

  int parameter_;
  std::vector<Dimension> dimensions_;
  /// This object's number among the tracer's views.
  size_t variable_;
};

/// A view that can be read, written or both: use `In`, `Out` and `InOut`.
template <bool kReads, bool kWrites>
class BasicView : public View {
 public:
  explicit BasicView(int parameter) : View(parameter) {}

  /// The view at `index` of the first dimension, or of any: one dimension fewer.
  BasicView operator[](const Operand& index) const { return select(0, index); }
  [[nodiscard]] BasicView select(int dimension, const Operand& index) const {
    BasicView view = *this;
    view.fix(dimension, index);
    return view;
  }

  /// The part of a dimension that `segment` covers, numbered from 0. A tile that starts before a
  /// slice lies wholly outside it.
  [[nodiscard]] BasicView slice(const Segment& segment, int dimension = 0,
                                Location location = Location::current()) const {
    BasicView view = *this;
    view.narrow(dimension, segment, location);
    return view;
  }

  [[nodiscard]] Tile load(const Indices& origin, const Shape& shape, const Operand& fill = 0) const
    requires kReads
  {
    return load_tile(origin, shape, fill);
  }
  /// The elements at `indices`, which broadcast against each other. Scalars give a scalar.
  [[nodiscard]] Tile at(const Indices& indices, const Operand& fill = 0) const
    requires kReads
  {
    return load_elements(indices, fill);
  }

  /// Writes convert the tile to the view's dtype.
  void store(const Indices& origin, const Operand& tile) const
    requires kWrites
  {
    write_tile(Write::store, origin, tile);
  }
  void store_at(const Indices& indices, const Operand& tile) const
    requires kWrites
  {
    write_elements(Write::store, indices, tile);
  }

  /// Atomic updates, on i32, u32, i64 and f32, and addition on f16 and bf16 too. Their order is not defined.
  void atomic_add(const Indices& origin, const Operand& tile) const
    requires kWrites
  {
    write_tile(Write::add, origin, tile);
  }
  void atomic_add_at(const Indices& indices, const Operand& tile) const
    requires kWrites
  {
    write_elements(Write::add, indices, tile);
  }
  void atomic_min_at(const Indices& indices, const Operand& tile) const
    requires kWrites
  {
    write_elements(Write::min, indices, tile);
  }
  void atomic_max_at(const Indices& indices, const Operand& tile) const
    requires kWrites
  {
    write_elements(Write::max, indices, tile);
  }

  /// Atomic updates that give the elements as they were, and 0 outside the view. The bit operations take i32,
  /// u32 and i64, and the exchanges f32 too. A release publishes all that this instance did to `InOut` views
  /// before, to an instance whose acquire reads the result of the release or of later atomic updates.
  Tile fetch_add_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::add, indices, tile, tile, order);
  }
  Tile fetch_min_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::min, indices, tile, tile, order);
  }
  Tile fetch_max_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::max, indices, tile, tile, order);
  }
  Tile fetch_and_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::bit_and, indices, tile, tile, order);
  }
  Tile fetch_or_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::bit_or, indices, tile, tile, order);
  }
  Tile fetch_xor_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::bit_xor, indices, tile, tile, order);
  }
  Tile exchange_at(const Indices& indices, const Operand& tile, Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::exchange, indices, tile, tile, order);
  }
  /// Stores `desired` where an element has the bits of `expected`.
  Tile compare_exchange_at(const Indices& indices, const Operand& expected, const Operand& desired,
                           Order order = Order::acq_rel) const
    requires(kReads && kWrites)
  {
    return update_elements(Write::compare_exchange, indices, desired, expected, order);
  }
};

/// Nothing changes it during the launch, so its loads may run ahead.
using In = BasicView<true, false>;
/// Its writes have no order: an element gets one store, or only atomic updates.
using Out = BasicView<false, true>;
/// Its accesses keep program order within a program instance. Atomic updates can order them between
/// instances.
using InOut = BasicView<true, true>;

}  // namespace weft::dsl
