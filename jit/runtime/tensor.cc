// A tensor's allocation and its views.
#include "weft/jit/runtime/tensor.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/allocator_scope.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"

namespace weft {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 56;

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * std::max<int64_t>(shape[d], 1);
  return strides;
}

void check_shape(const Shape& shape) {
  if (shape.size() > Tensor::kMaxRank) {
    throw ShapeError(absl::StrCat("shape ", to_string(shape), " has over ", Tensor::kMaxRank, " dimensions"));
  }
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) throw ShapeError(absl::StrCat("shape ", to_string(shape), " has a negative size"));
    if (size > kMaxElements / count)
      throw ShapeError(absl::StrCat("shape ", to_string(shape), " is too large"));
    count *= std::max<int64_t>(size, 1);
  }
}

/// Holds another library's strides to what Weft's own views guarantee, and launches rely on: only a
/// stride of 0 repeats an element.
Shape adopted_strides(const Shape& shape, Shape strides) {
  const auto refuse = [&, given = strides](const char* reason) {
    return ShapeError(
        absl::StrCat("wrap: shape ", to_string(shape), " has strides ", to_string(given), ": ", reason));
  };
  if (!strides.empty() && strides.size() != shape.size()) throw refuse("each dimension needs one");
  if (strides.empty() || element_count(shape) == 0) return row_major_strides(shape);

  std::vector<std::pair<int64_t, int64_t>> steps;
  for (size_t d = shape.size(); d-- > 0;) {
    if (shape[d] == 1) {
      // Libraries put any number here, and it would spoil the alignment that kernels are compiled for.
      strides[d] = d + 1 == shape.size() ? 1 : shape[d + 1] * strides[d + 1];
      continue;
    }
    if (strides[d] < 0) throw refuse("none may be negative");
    if (strides[d] > kMaxElements / shape[d]) throw refuse("they are too large");
    if (strides[d] > 0) steps.emplace_back(strides[d], shape[d]);
  }
  std::ranges::sort(steps);
  int64_t reach = 1;
  for (const auto& [stride, size] : steps) {
    if (stride < reach) throw refuse("the dimensions run into each other");
    reach += (size - 1) * stride;
  }
  return strides;
}

/// The bytes that a tensor reaches from its first, leaving out dimensions whose stride is `pitch` or more.
int64_t reach_below(const Tensor& tensor, int64_t pitch) {
  const int64_t width = size_of(tensor.dtype());
  int64_t reach = width;
  for (int d = 0; d < tensor.rank(); ++d) {
    const int64_t stride = tensor.strides()[d] * width;
    if (stride < pitch) reach += (tensor.size(d) - 1) * stride;
  }
  return reach;
}

/// Whether each of the tensor's strides of `pitch` bytes or more is a multiple of it.
bool repeats_every(const Tensor& tensor, int64_t pitch) {
  return std::ranges::all_of(tensor.strides(), [&](int64_t stride) {
    const int64_t bytes = stride * size_of(tensor.dtype());
    return bytes < pitch || bytes % pitch == 0;
  });
}

}  // namespace

Tensor::Tensor(Shape shape, DType dtype, Device device)
    : runtime_(&device.runtime()), dtype_(dtype), shape_(std::move(shape)) {
  check_shape(shape_);
  strides_ = row_major_strides(shape_);
}

Tensor Tensor::empty(Shape shape, DType dtype, Device device) {
  Tensor tensor(std::move(shape), dtype, device);
  tensor.data_ = jit::AllocatorScope::allocate(tensor.bytes(), device);
  return tensor;
}

Tensor Tensor::zeros(Shape shape, DType dtype, Device device) {
  Tensor tensor = empty(std::move(shape), dtype, device);
  Stream::current(device).queue().fill(tensor.data(), 0, tensor.bytes());
  return tensor;
}

Tensor Tensor::wrap(void* data, Shape shape, Shape strides, DType dtype, Device device,
                    const std::shared_ptr<void>& owner) {
  Tensor tensor(std::move(shape), dtype, device);
  if (data == nullptr && tensor.elements() > 0) {
    throw ValueError(absl::StrCat("wrap: the address is null, for shape ", to_string(tensor.shape_)));
  }
  if (reinterpret_cast<uintptr_t>(data) % size_of(dtype) != 0) {
    throw ValueError(absl::StrCat("wrap: the address needs to be a multiple of ", size_of(dtype), ", for ",
                                  to_string(dtype)));
  }
  tensor.strides_ = adopted_strides(tensor.shape_, std::move(strides));
  tensor.data_ = {owner, data};
  return tensor;
}

struct Tensor::Slot {
  int64_t elements;
  Tensor memory;
};

Tensor Tensor::unbacked(Shape shape, DType dtype, Device device) {
  Tensor tensor(std::move(shape), dtype, device);
  tensor.slot_ = std::make_shared<Slot>(Slot{.elements = tensor.elements()});
  return tensor;
}

void Tensor::attach(const Tensor& memory) const {
  if (!slot_) throw ValueError("attach: the tensor was not made by Tensor::unbacked");
  if (memory.device() != device() || memory.dtype_ != dtype_ || !memory.is_contiguous() || memory.slot_ ||
      memory.elements() < slot_->elements) {
    throw ValueError(absl::StrCat("attach: the memory is ", to_string(memory.dtype_), " ",
                                  to_string(memory.shape_), " on ", memory.device().info().id, ", needs ",
                                  slot_->elements, " contiguous ", to_string(dtype_),
                                  " elements of its own on ", device().info().id));
  }
  slot_->memory = memory;
}

void Tensor::detach() const {
  if (!slot_) throw ValueError("detach: the tensor was not made by Tensor::unbacked");
  slot_->memory = {};
}

bool Tensor::has_memory() const { return slot_ ? slot_->memory.defined() : defined(); }

void* Tensor::attached_data() const {
  if (!has_memory()) {
    throw ValueError(absl::StrCat("a tensor of shape ", to_string(shape_),
                                  " has no memory now: a weight needs to be loaded, and a fully sharded one "
                                  "can be used only inside a unit that names it"));
  }
  return static_cast<std::byte*>(slot_->memory.data_.get()) + slot_offset_;
}

Device Tensor::device() const {
  if (!defined()) throw ValueError("an absent tensor was used");
  return Device(*runtime_);
}

size_t Tensor::checked(int dimension) const {
  if (dimension < -rank() || dimension >= rank()) {
    throw ShapeError(absl::StrCat("a tensor of shape ", to_string(shape_), " has no dimension ", dimension));
  }
  return dimension < 0 ? dimension + rank() : dimension;
}

int64_t Tensor::span() const { return elements() == 0 ? 0 : reach_below(*this, INT64_MAX) / size_of(dtype_); }

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (size_t d = shape_.size(); d-- > 0;) {
    if (shape_[d] != 1 && strides_[d] != expected) return elements() == 0;
    expected *= shape_[d];
  }
  return true;
}

bool Tensor::overlaps(const Tensor& other) const {
  if (!defined() || !other.defined()) return false;
  // Addresses decide, since one memory may be wrapped twice. GPUs share the host's address space.
  const int64_t distance = reinterpret_cast<intptr_t>(other.data()) - reinterpret_cast<intptr_t>(data());
  const Tensor& lower = distance >= 0 ? *this : other;
  if (std::abs(distance) >= lower.span() * size_of(lower.dtype_)) return false;
  if (elements() == 0 || other.elements() == 0) return false;
  // Slices of an inner dimension interleave: they are apart if they are so within each period.
  return std::ranges::none_of(strides_, [&](int64_t stride) {
    const int64_t pitch = stride * size_of(dtype_);
    if (pitch == 0 || !repeats_every(*this, pitch) || !repeats_every(other, pitch)) return false;
    const int64_t start = (distance % pitch + pitch) % pitch;
    return reach_below(*this, pitch) <= start && start + reach_below(other, pitch) <= pitch;
  });
}

Tensor Tensor::reshape(Shape shape) const {
  const auto refuse = [&, wanted = shape](const char* reason) {
    return ShapeError(absl::StrCat("reshape: cannot view ", to_string(shape_), " with strides ",
                                   to_string(strides_), " as ", to_string(wanted), ": ", reason));
  };
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) *open = 1;
  check_shape(shape);
  if (open != shape.end()) *open = elements() / std::max<int64_t>(element_count(shape), 1);
  if (element_count(shape) != elements()) throw refuse("the element counts differ");

  Tensor view = *this;
  view.strides_ = row_major_strides(shape);
  if (!is_contiguous()) {
    // Each new dimension is cut from a run of old ones that follow each other in memory.
    size_t old = shape_.size();
    int64_t left = 1;
    int64_t stride = 1;
    for (size_t d = shape.size(); d-- > 0;) {
      while (left % shape[d] != 0) {
        if (shape_[--old] == 1) continue;
        if (left == 1) stride = strides_[old];
        if (strides_[old] != stride * left) throw refuse("it would need a copy");
        left *= shape_[old];
      }
      view.strides_[d] = stride;
      stride *= shape[d];
      left /= shape[d];
    }
  }
  view.shape_ = std::move(shape);
  return view;
}

Tensor Tensor::transposed(int first, int second) const {
  Tensor view = *this;
  std::swap(view.shape_[checked(first)], view.shape_[checked(second)]);
  std::swap(view.strides_[checked(first)], view.strides_[checked(second)]);
  return view;
}

Tensor Tensor::slice(int dimension, int64_t begin, int64_t end) const {
  const size_t d = checked(dimension);
  if (begin < 0 || begin > end || end > shape_[d]) {
    throw ShapeError(
        absl::StrCat("slice: [", begin, ", ", end, ") is outside dimension ", d, " of ", to_string(shape_)));
  }
  Tensor view = *this;
  view.shape_[d] = end - begin;
  const int64_t offset = begin * strides_[d] * size_of(dtype_);
  if (slot_) {
    view.slot_offset_ += offset;
  } else {
    view.data_ = {data_, static_cast<std::byte*>(data()) + offset};
  }
  return view;
}

Tensor Tensor::select(int dimension, int64_t index) const {
  const auto d = static_cast<ptrdiff_t>(checked(dimension));
  if (index < 0 || index >= shape_[d]) {
    throw ShapeError(absl::StrCat("select: ", index, " is outside dimension ", d, " of ", to_string(shape_)));
  }
  Tensor view = slice(dimension, index, index + 1);
  view.shape_.erase(view.shape_.begin() + d);
  view.strides_.erase(view.strides_.begin() + d);
  return view;
}

Tensor Tensor::unsqueeze(int dimension) const {
  const int d = dimension < 0 ? dimension + rank() + 1 : dimension;
  if (d < 0 || d > rank()) {
    throw ShapeError(absl::StrCat("unsqueeze: the dimension is ", dimension, ", needs to be from ",
                                  -rank() - 1, " to ", rank(), " for shape ", to_string(shape_)));
  }
  Tensor view = *this;
  view.shape_.insert(view.shape_.begin() + d, 1);
  // Any stride would do, and one beyond 31 bits would keep kernels from their fastest accesses.
  const int64_t stride = d == rank() ? 1 : shape_[d] * strides_[d];
  view.strides_.insert(view.strides_.begin() + d, stride <= INT32_MAX ? stride : strides_[d]);
  check_shape(view.shape_);
  return view;
}

Tensor Tensor::broadcast(const Shape& shape) const {
  check_shape(shape);
  const auto refuse = [&] {
    return ShapeError(
        absl::StrCat("broadcast: ", to_string(shape_), " does not repeat to ", to_string(shape)));
  };
  if (shape.size() < shape_.size()) throw refuse();
  Tensor view = *this;
  view.shape_ = shape;
  view.strides_.assign(shape.size(), 0);
  for (size_t d = 0, to = shape.size() - shape_.size(); d < shape_.size(); ++d, ++to) {
    if (shape_[d] != shape[to] && shape_[d] != 1) throw refuse();
    if (shape_[d] == shape[to]) view.strides_[to] = strides_[d];
  }
  return view;
}

}  // namespace weft
