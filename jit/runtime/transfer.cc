// A tensor's way to and from the host.
#include <absl/strings/str_cat.h>

#include <cstring>
#include <type_traits>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/dsl/evaluate.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/jit/runtime/stream.h"
#include "weft/jit/runtime/tensor.h"

namespace weft {
namespace {

template <class T>
constexpr DType kHostType = std::is_same_v<T, float> ? f32 : i64;

void convert(const void* from, DType from_type, void* to, DType to_type, size_t count) {
  if (from_type == to_type && count > 0) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  for (size_t i = 0; i < count; ++i) {
    const ir::Word word =
        ir::read_element(static_cast<const std::byte*>(from) + i * size_of(from_type), from_type);
    ir::write_element(static_cast<std::byte*>(to) + i * size_of(to_type), to_type,
                      ir::evaluate(ir::OpKind::cast, from_type, to_type, word));
  }
}

void check_count(const char* function, size_t count, const char* unit, const Tensor& tensor, size_t needed) {
  if (count == needed) return;
  throw ShapeError(absl::StrCat(function, ": got ", count, " ", unit, ", and ", to_string(tensor.dtype()),
                                " ", to_string(tensor.shape()), " needs ", needed));
}

template <class T>
Tensor from_values(const char* function, std::span<const T> values, Shape shape, DType dtype, Device device) {
  Tensor tensor = Tensor::empty(std::move(shape), dtype, device);
  check_count(function, values.size(), "values", tensor, tensor.elements());
  if (dtype == kHostType<T>) {
    tensor.upload(std::as_bytes(values));
  } else {
    std::vector<std::byte> bytes(tensor.bytes());
    convert(values.data(), kHostType<T>, bytes.data(), dtype, values.size());
    tensor.upload(bytes);
  }
  return tensor;
}

template <class T>
std::vector<T> to_values(const Tensor& tensor) {
  const std::vector<std::byte> bytes = tensor.to_bytes();
  std::vector<T> values(tensor.elements());
  convert(bytes.data(), tensor.dtype(), values.data(), kHostType<T>, values.size());
  return values;
}

/// Appends the elements of `tensor` from `dimension` inwards, out of a host copy of its span.
std::byte* pack(const Tensor& tensor, int dimension, const std::byte* from, std::byte* to) {
  const int width = size_of(tensor.dtype());
  if (dimension == tensor.rank()) return static_cast<std::byte*>(std::memcpy(to, from, width)) + width;
  for (int64_t i = 0; i < tensor.shape()[dimension]; ++i) {
    to = pack(tensor, dimension + 1, from + i * tensor.strides()[dimension] * width, to);
  }
  return to;
}

}  // namespace

Tensor Tensor::from_bytes(std::span<const std::byte> bytes, Shape shape, DType dtype, Device device) {
  Tensor tensor = empty(std::move(shape), dtype, device);
  check_count("from_bytes", bytes.size(), "bytes", tensor, tensor.bytes());
  tensor.upload(bytes);
  return tensor;
}

Tensor Tensor::from_floats(std::span<const float> values, Shape shape, DType dtype, Device device) {
  return from_values("from_floats", values, std::move(shape), dtype, device);
}

Tensor Tensor::from_integers(std::span<const int64_t> values, Shape shape, DType dtype, Device device) {
  return from_values("from_integers", values, std::move(shape), dtype, device);
}

Tensor Tensor::from_floats(std::initializer_list<float> values, Shape shape, DType dtype, Device device) {
  return from_floats(std::span(values), std::move(shape), dtype, device);
}

Tensor Tensor::from_integers(std::initializer_list<int64_t> values, Shape shape, DType dtype, Device device) {
  return from_integers(std::span(values), std::move(shape), dtype, device);
}

void Tensor::upload(std::span<const std::byte> bytes) const {
  if (!is_contiguous()) {
    throw ShapeError(
        absl::StrCat("upload: the tensor has strides ", to_string(strides_), ", needs to be contiguous"));
  }
  check_count("upload", bytes.size(), "bytes", *this, this->bytes());
  if (!bytes.empty()) Stream::current(device()).queue().upload(data(), bytes.data(), bytes.size());
}

std::vector<std::byte> Tensor::to_bytes() const {
  jit::Queue& queue = Stream::current(device()).queue();
  std::vector<std::byte> spanned(span() * size_of(dtype_));
  if (!spanned.empty()) queue.download(spanned.data(), data(), spanned.size());
  if (is_contiguous()) return spanned;
  std::vector<std::byte> packed(bytes());
  pack(*this, 0, spanned.data(), packed.data());
  return packed;
}

std::vector<float> Tensor::to_floats() const { return to_values<float>(*this); }
std::vector<int64_t> Tensor::to_integers() const { return to_values<int64_t>(*this); }

Tensor Tensor::to(Device device) const {
  return device == this->device() ? *this : from_bytes(to_bytes(), shape_, dtype_, device);
}

}  // namespace weft
