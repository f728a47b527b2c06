#pragma once

#include "weft/jit/cuda/driver.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit::cuda {

/// A CUDA stream.
class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(Context context);

  /// Makes the stream's context this thread's current one.
  [[nodiscard]] StreamHandle enter() const;

  void upload(void* to, const void* from, size_t bytes) override;
  void download(void* to, const void* from, size_t bytes) override;
  void fill(void* to, uint8_t byte, size_t bytes) override;
  void synchronize() override;
  void wait_for(Queue& other) override;
  std::function<double()> time(const std::function<void()>& work) override;

 private:
  Context context_;
  StreamHandle stream_ = nullptr;
};

}  // namespace weft::jit::cuda
