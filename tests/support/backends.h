#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <ostream>

#include "weft/jit/audit.h"
#include "weft/jit/runtime/device.h"

namespace weft::test {

/// `sm_90a` and `sm_80` need no GPU: they compile each kernel for that target, and run it on the host.
enum class Backend : uint8_t { interpreter, cpu, cuda, cuda_portable, sm_90a, sm_80 };

/// Whether its kernels run on a GPU, and are not only compiled for one.
constexpr bool is_gpu(Backend backend) {
  return backend == Backend::cuda || backend == Backend::cuda_portable;
}

std::ostream& operator<<(std::ostream& stream, Backend backend);

/// `TEST_P(EveryBackend, Name)` runs once on each back end, with new allocations full of NaN. One that
/// needs a missing GPU is reported as skipped. All files share the suite, so names must differ.
/// On the interpreter, writes whose order is not defined fail the test.
class EveryBackend : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] Device device() const { return Device(*runtime_); }

 private:
  jit::Runtime* runtime_ = nullptr;
  Audit audit_;
};

}  // namespace weft::test
