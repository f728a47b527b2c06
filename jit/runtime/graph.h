#pragma once

#include <functional>
#include <memory>

#include "weft/jit/runtime/device.h"

namespace weft {

namespace jit {
class Recorder;
}

/// Launches that are recorded once and replayed many times. On a GPU they become a CUDA graph, in which
/// programmatic dependent launch starts each small kernel while the one before it ends. Other devices replay
/// them one by one.
///
/// A replay uses the same tensors, sizes and scalars, so whatever changes between replays has to be in the
/// elements of a tensor. The graph keeps all those tensors alive. Copies share the recording.
class Graph {
 public:
  /// Records what `work` puts on the device's current stream, and runs none of it. A tensor that `work` makes
  /// holds its values after each replay, and bytes that it uploads are constants. Reading from the device,
  /// waiting, tuning, `print` and `check` throw a DeviceError.
  ///
  /// Run the work once before recording it, so that it tunes its kernels and fills its caches outside.
  Graph(Device device, const std::function<void()>& work);

  /// Puts the work on the stream that was current when it was recorded.
  void replay() const;

 private:
  std::shared_ptr<jit::Recorder> recorder_;
};

}  // namespace weft
