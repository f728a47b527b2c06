// Lists of views, with which one launch serves any number of tensors, as PyTorch's foreach operators do.
#pragma once

#include <array>
#include <cstdint>

#include "weft/dsl/control.h"
#include "weft/dsl/view.h"

namespace weft::dsl {

/// What the three kinds of list share. A list takes three of the kernel's parameters: a view of all the
/// memory from its first address to its last, a table of its tensors' places there, and their total size. So
/// a back end sees nothing but slices of a view.
class ViewList {
 public:
  /// The columns of the table, which is i64 and has a row for each tensor. They count elements. A fourth one
  /// keeps every row aligned alike, so that the number of tensors never asks for another kernel.
  enum Column : uint8_t { kBegin, kEnd, kElementsBefore, kColumns = 4 };

  [[nodiscard]] DType dtype() const;
  /// The number of views.
  [[nodiscard]] Scalar size(Location location = Location::current()) const;

 protected:
  explicit ViewList(int parameter) : parameter_(parameter) {}

  [[nodiscard]] int parameter() const { return parameter_; }
  [[nodiscard]] Segment segment(const Operand& index) const;

 private:
  friend Grid<std::array<Scalar, 2>> tiles(const ViewList& list, int64_t extent, Location location);

  [[nodiscard]] In table() const { return In(parameter_ + 1); }

  int parameter_;
};

/// `List<In>`, `List<Out>` or `List<InOut>`: contiguous tensors of one dtype, each seen as one dimension.
/// Their number and sizes are run-time values.
template <class AnyView>
class List : public ViewList {
 public:
  explicit List(int parameter) : ViewList(parameter) {}

  /// Outside the list, a view of no elements.
  AnyView operator[](const Operand& index) const {
    return AnyView(parameter()).slice(segment(index), 0, index.location());
  }
};

/// Instances for the tiles that cover each view of a list. The loop's variable is the view's index and the
/// tile's origin. A view may also get one tile that lies wholly past its end.
Grid<std::array<Scalar, 2>> tiles(const ViewList& list, int64_t extent,
                                  Location location = Location::current());

}  // namespace weft::dsl
