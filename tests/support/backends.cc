#include "weft/tests/support/backends.h"

#include <array>

#include "weft/jit/runtime/runtime.h"
#include "weft/tests/jit/cuda/offline_device.h"

namespace weft::test {
namespace {

jit::Runtime& runtime_of(Backend backend) {
  switch (backend) {
    case Backend::cpu: return jit::cpu_runtime();
    case Backend::cuda: return jit::cuda_runtime(0);
    case Backend::cuda_portable: return jit::cuda_runtime(0, /*portable=*/true);
    case Backend::sm_90a: return offline_cuda_device(90).runtime();
    case Backend::sm_80: return offline_cuda_device(80).runtime();
    default: return jit::interpreter_runtime();
  }
}

/// Each test starts alike on the host: new memory holds NaN, and no block that an earlier test left in the
/// allocator's cache changes how much a tensor takes.
class FreshAllocators final : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& /*test*/) override {
    for (jit::Runtime* runtime : {&jit::interpreter_runtime(), &jit::cpu_runtime()}) {
      runtime->allocator().release_cached();
      runtime->allocator().poison(true);
    }
  }
};

[[maybe_unused]] const bool kListening = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new FreshAllocators);
  return true;
}();

}  // namespace

std::ostream& operator<<(std::ostream& stream, Backend backend) {
  constexpr std::array kNames{"interpreter", "cpu", "cuda", "cuda_portable", "sm_90a", "sm_80"};
  return stream << kNames.at(static_cast<size_t>(backend));
}

void EveryBackend::SetUp() {
  if (is_gpu(GetParam()) && cuda_device_count() == 0) GTEST_SKIP() << "no GPU";
  runtime_ = &runtime_of(GetParam());
  runtime_->allocator().poison(true);
}

void EveryBackend::TearDown() {
  for (const Audit::Finding& finding : audit_.findings()) {
    if (finding.kind != Audit::Kind::outside) ADD_FAILURE() << to_string(finding);
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryBackend,
                         testing::Values(Backend::interpreter, Backend::cpu, Backend::cuda,
                                         Backend::cuda_portable, Backend::sm_90a, Backend::sm_80),
                         testing::PrintToStringParamName());

}  // namespace weft::test
