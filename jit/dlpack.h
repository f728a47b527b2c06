// Shares tensors with other libraries through DLPack, with no copy.
#pragma once

#include "weft/jit/runtime/stream.h"
#include "weft/jit/runtime/tensor.h"

struct DLManagedTensor;

namespace weft {

/// Takes over `managed`, and calls its deleter when the last view is gone. After an error it is still the
/// caller's. On a GPU, the other library's work on it must have finished, or be on the current stream: see
/// Stream::wrap.
Tensor from_dlpack(DLManagedTensor* managed);

/// Keeps the tensor's memory until the result's deleter is called, or that of an unbacked one is detached.
/// Waits for the current stream, so the elements are ready on any other. The deleter waits for all streams.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor);
/// The same, but it does not wait on the host: the elements are ready for later work on `consumer`. The
/// deleter waits for that stream alone, which must still exist then.
[[nodiscard]] DLManagedTensor* to_dlpack(const Tensor& tensor, const Stream& consumer);

}  // namespace weft
