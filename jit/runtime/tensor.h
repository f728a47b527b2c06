#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "weft/dsl/dtype.h"
#include "weft/dsl/shape.h"
#include "weft/jit/runtime/device.h"

namespace weft {

/// A strided view of memory on a device. A copy shares the memory, and so do all views made from it;
/// `const` protects the view, not the elements. A negative dimension counts from the last.
class Tensor {
 public:
  static constexpr int kMaxRank = 8;

  /// An absent tensor: only `defined` may be called on it.
  Tensor() = default;

  static Tensor empty(Shape shape, DType dtype, Device device);
  /// Contiguous, whatever the strides of `other` are.
  static Tensor empty_like(const Tensor& other) {
    return empty(other.shape(), other.dtype(), other.device());
  }
  static Tensor zeros(Shape shape, DType dtype, Device device);
  /// Uploads row-major elements that are already in `dtype`'s storage format.
  static Tensor from_bytes(std::span<const std::byte> bytes, Shape shape, DType dtype, Device device);
  /// These upload row-major values, converted to `dtype`.
  static Tensor from_floats(std::span<const float> values, Shape shape, DType dtype, Device device);
  static Tensor from_integers(std::span<const int64_t> values, Shape shape, DType dtype, Device device);
  static Tensor from_floats(std::initializer_list<float> values, Shape shape, DType dtype, Device device);
  static Tensor from_integers(std::initializer_list<int64_t> values, Shape shape, DType dtype, Device device);
  /// Views memory of `device` that something else allocated, with no copy. `strides` count elements; none
  /// means row-major. `owner` is dropped with the last view. The memory must outlast all work on it.
  static Tensor wrap(void* data, Shape shape, Shape strides, DType dtype, Device device,
                     const std::shared_ptr<void>& owner = {});
  /// A row-major tensor that has no memory until `attach` gives it some. Views of it can be made at any
  /// time, and follow it. Using its elements while it has none is a ValueError.
  static Tensor unbacked(Shape shape, DType dtype, Device device);

  /// Makes the contiguous `memory` that of an unbacked tensor and all its views. It has the same dtype and
  /// device, and at least the elements that `unbacked` was given.
  void attach(const Tensor& memory) const;
  /// Releases that memory.
  void detach() const;
  [[nodiscard]] bool has_memory() const;

  [[nodiscard]] bool defined() const { return runtime_ != nullptr; }
  [[nodiscard]] Device device() const;
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// In elements, never negative.
  [[nodiscard]] const Shape& strides() const { return strides_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] int64_t size(int dimension) const { return shape_[checked(dimension)]; }
  [[nodiscard]] int64_t elements() const { return element_count(shape_); }
  [[nodiscard]] size_t bytes() const { return static_cast<size_t>(elements()) * size_of(dtype_); }
  [[nodiscard]] bool is_contiguous() const;
  /// The first element's address on the device.
  [[nodiscard]] void* data() const { return slot_ ? attached_data() : data_.get(); }
  /// Whether the two may have an element in common. Exact for slices of one array.
  [[nodiscard]] bool overlaps(const Tensor& other) const;

  /// One size may be -1. Throws if the strides do not allow it without a copy.
  [[nodiscard]] Tensor reshape(Shape shape) const;
  [[nodiscard]] Tensor transposed(int first = -2, int second = -1) const;
  [[nodiscard]] Tensor slice(int dimension, int64_t begin, int64_t end) const;
  /// The view at `index` of a dimension, which goes away.
  [[nodiscard]] Tensor select(int dimension, int64_t index) const;
  /// The view with a new dimension of size 1, which is `dimension` of the result: -1 appends it.
  [[nodiscard]] Tensor unsqueeze(int dimension) const;
  /// Repeats dimensions of size 1, and adds leading ones, with stride 0.
  [[nodiscard]] Tensor broadcast(const Shape& shape) const;

  /// Overwrites a contiguous tensor, in stream order.
  void upload(std::span<const std::byte> bytes) const;
  /// These wait for the current stream, and give row-major elements: as stored, or converted.
  [[nodiscard]] std::vector<std::byte> to_bytes() const;
  [[nodiscard]] std::vector<float> to_floats() const;
  [[nodiscard]] std::vector<int64_t> to_integers() const;
  /// This tensor if it is on `device`, else a contiguous copy there.
  [[nodiscard]] Tensor to(Device device) const;

 private:
  struct Slot;

  /// Row-major, and with no memory yet. Throws ShapeError.
  Tensor(Shape shape, DType dtype, Device device);

  [[nodiscard]] void* attached_data() const;
  [[nodiscard]] size_t checked(int dimension) const;
  /// The elements from the first to the last, gaps included.
  [[nodiscard]] int64_t span() const;

  jit::Runtime* runtime_ = nullptr;
  std::shared_ptr<void> data_;
  /// An unbacked tensor has these two instead of `data_`.
  std::shared_ptr<Slot> slot_;
  int64_t slot_offset_ = 0;
  DType dtype_ = f32;
  Shape shape_;
  Shape strides_;
};

}  // namespace weft
