#include "weft/jit/runtime/allocator_scope.h"

#include <gmock/gmock.h>

#include <array>
#include <memory>
#include <thread>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::test {
namespace {

/// Lends its one block for every request.
struct Lender {
  jit::AllocatorScope::Allocate allocate() {
    return [this](size_t bytes) {
      requests.push_back(bytes);
      return std::shared_ptr<void>(block.data(), [this](void* /*block*/) { ++returns; });
    };
  }

  alignas(16) std::array<float, 8> block{};
  std::vector<size_t> requests;
  int returns = 0;
};

TEST(AllocatorScope, ATensorKeepsItsBlockBeyondTheScope) {
  Lender lender;
  Tensor values;
  {
    const jit::AllocatorScope scope(Device::cpu(), lender.allocate());
    values = Tensor::from_floats({1, 2, 3}, {3}, f32, Device::cpu());
  }
  EXPECT_NE(Tensor::empty({3}, f32, Device::cpu()).data(), lender.block.data());
  EXPECT_THAT(lender.requests, testing::ElementsAre(12));
  EXPECT_EQ(lender.block[2], 3);
  EXPECT_EQ(lender.returns, 0);
  values = {};
  EXPECT_EQ(lender.returns, 1);
}

TEST(AllocatorScope, ServesOnlyItsDeviceAndThread) {
  Lender outer;
  Lender inner;
  const jit::AllocatorScope on_cpu(Device::cpu(), outer.allocate());
  const jit::AllocatorScope on_interpreter(Device::interpreter(), inner.allocate());
  EXPECT_EQ(Tensor::empty({1}, f32, Device::cpu()).data(), outer.block.data());
  EXPECT_EQ(Tensor::empty({2}, f32, Device::interpreter()).data(), inner.block.data());
  std::thread([&] { EXPECT_NE(Tensor::empty({3}, f32, Device::cpu()).data(), outer.block.data()); }).join();
  EXPECT_THAT(outer.requests, testing::ElementsAre(4));
  EXPECT_THAT(inner.requests, testing::ElementsAre(8));
}

}  // namespace
}  // namespace weft::test
