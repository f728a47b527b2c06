// Between PyTorch's tensors and Weft's, with no copy. It goes through PyTorch's Python interface, so that one
// build serves every version. All of it needs the GIL, unless it says otherwise.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <memory>
#include <unordered_map>

#include "weft/jit/runtime/stream.h"
#include "weft/jit/runtime/tensor.h"

namespace weft::python {

Device device_of(nanobind::handle tensor);
DType dtype_of(nanobind::handle tensor);
/// Takes any sequence of integers. A symbolic size becomes a constant of the graph that is being traced.
Shape integers_of(nanobind::handle sequence);
nanobind::object torch_dtype(DType dtype);

/// A view of the tensor's memory, which keeps it alive.
Tensor view_of(nanobind::handle tensor);

/// PyTorch's current stream on the device of `tensor`.
Stream current_stream(nanobind::handle tensor);

/// The memory of one call, from PyTorch's allocator. It then counts in PyTorch's statistics, is reused in the
/// order of PyTorch's stream, and comes from a CUDA graph's own pool during capture.
class [[gnu::visibility("hidden")]] TorchMemory {
 public:
  /// On the device of `tensor`.
  explicit TorchMemory(nanobind::handle tensor) : device_(tensor.attr("device")) {}

  /// It takes the GIL by itself.
  std::shared_ptr<void> allocate(size_t bytes);

  /// Whether `tensor` is contiguous and starts one of the blocks, which is then set aside for it. It needs no
  /// GIL. An operator's results may share memory neither with its arguments nor with each other.
  bool claim(const Tensor& tensor);
  /// PyTorch's tensor for a claimed one.
  [[nodiscard]] nanobind::object hand_over(const Tensor& tensor) const;

 private:
  struct Block {
    std::weak_ptr<PyObject> bytes;
    size_t size = 0;
    bool claimed = false;
  };

  nanobind::object device_;
  std::unordered_map<const void*, Block> blocks_;
};

}  // namespace weft::python
