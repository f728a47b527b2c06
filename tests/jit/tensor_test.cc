// Tensors, devices and the allocator.
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/host_memory.h"
#include "weft/jit/runtime/runtime.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using testing::HasSubstr;

Tensor counting(const Shape& shape, Device device = Device::interpreter()) {
  double next = 0;
  return tabulate(shape, [&](const Shape& /*index*/) { return next++; }).to(device, i32);
}

TEST_P(EveryBackend, TensorViewsShareTheirElements) {
  const Tensor x = counting({2, 3}, device());
  EXPECT_THAT(x.transposed(), IsExactly(Array({3, 2}, {0, 3, 1, 4, 2, 5})));
  EXPECT_THAT(x.slice(-1, 1, 3), IsExactly(Array({2, 2}, {1, 2, 4, 5})));
  EXPECT_THAT(x.select(1, 2).unsqueeze(1).broadcast({2, 2}), IsExactly(Array({2, 2}, {2, 2, 5, 5})));
  EXPECT_THAT(x.reshape({-1, 2}).select(0, 1), IsExactly(Array({2}, {2, 3})));
  EXPECT_THAT(x.transposed().to(Device::cpu()), IsExactly(x.transposed()));
  x.select(0, 1).upload(counting({3}).to_bytes());
  EXPECT_THAT(x, IsExactly(Array({2, 3}, {0, 1, 2, 0, 1, 2})));
  EXPECT_THAT(Tensor::zeros({3, 0}, bf16, device()).to_floats(), testing::IsEmpty());
}

TEST_P(EveryBackend, ExhaustedMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  EXPECT_THAT(message_of<OutOfMemoryError>([&] { Tensor::empty({int64_t{1} << 44}, f32, device()); }),
              HasSubstr("out of memory on " + device().info().id + ": wanted 67108864.0 MiB more"));
  EXPECT_THAT(Tensor::zeros({2}, f32, device()), IsExactly(Array::filled({2})));
}

TEST(Tensor, ReshapesAStridedViewOnlyWithoutACopy) {
  const Tensor columns = counting({4, 6}).slice(1, 0, 4);
  EXPECT_FALSE(columns.is_contiguous());
  EXPECT_EQ(columns.reshape({2, 2, 2, 2}).strides(), (Shape{12, 6, 2, 1}));
  EXPECT_THAT(message_of<ShapeError>([&] { (void)columns.reshape({16}); }),
              HasSubstr("it would need a copy"));
}

TEST(Tensor, TakesValuesInBraces) {
  EXPECT_THAT(Tensor::from_floats({1, 0.5}, {2}, f16, Device::cpu()), IsExactly(Array({2}, {1, 0.5})));
  EXPECT_THAT(Tensor::from_integers({0, 7}, {2}, u8, Device::cpu()), IsExactly(Array({2}, {0, 7})));
}

TEST(Tensor, UnsqueezeCountsTheDimensionsOfItsResult) {
  const Tensor x = counting({2, 3});
  EXPECT_EQ(x.unsqueeze(2).shape(), (Shape{2, 3, 1}));
  EXPECT_EQ(x.unsqueeze(-1).shape(), (Shape{2, 3, 1}));
  EXPECT_EQ(x.unsqueeze(-3).shape(), (Shape{1, 2, 3}));
  for (const int outside : {3, -4}) EXPECT_THROW((void)x.unsqueeze(outside), ShapeError);
}

TEST(Tensor, ErrorsNameTheShapes) {
  const Tensor x = counting({2, 3});
  const auto refusal = message_of<ShapeError>;
  EXPECT_THAT(refusal([&] { (void)x.reshape({4, -1}); }), HasSubstr("the element counts differ"));
  EXPECT_THAT(refusal([&] { (void)x.slice(1, 2, 4); }), HasSubstr("[2, 4) is outside dimension 1 of [2, 3]"));
  EXPECT_THAT(refusal([&] { (void)x.reshape({1L << 40, 1L << 40, -1}); }), HasSubstr("too large"));
  EXPECT_EQ(refusal([&] { (void)x.select(1, -1); }), "select: -1 is outside dimension 1 of [2, 3]");
  EXPECT_THAT(refusal([&] { (void)x.size(2); }), HasSubstr("has no dimension 2"));
  EXPECT_THAT(refusal([&] { (void)x.broadcast({4, 3}); }), HasSubstr("does not repeat to [4, 3]"));
  EXPECT_THAT(refusal([&] { x.upload(counting({5}).to_bytes()); }),
              HasSubstr("upload: got 20 bytes, and i32 [2, 3] needs 24"));
  EXPECT_EQ(refusal([&] { Tensor::from_floats({1, 0.5}, {3}, bf16, x.device()); }),
            "from_floats: got 2 values, and bf16 [3] needs 3");
  EXPECT_THAT(refusal([&] { x.transposed().upload(x.to_bytes()); }), HasSubstr("needs to be contiguous"));
  EXPECT_THAT(refusal([&] { Tensor::empty({-1}, f32, x.device()); }), HasSubstr("a negative size"));
  EXPECT_THAT(refusal([&] { Tensor::empty({1L << 40, 1L << 40}, f32, x.device()); }), HasSubstr("too large"));
}

TEST(Tensor, OverlapIsExactForSlicesOfOneArray) {
  const Tensor whole = counting({3, 4});
  std::vector<Tensor> slices;
  for (int64_t top = 0; top < 3; ++top) {
    for (int64_t left = 0; left < 4; ++left) {
      for (const int64_t side : {1, 2, 3}) {
        slices.push_back(whole.slice(0, top, std::min<int64_t>(top + side, 3))
                             .slice(1, left, std::min<int64_t>(left + side, 4)));
      }
    }
  }
  for (const Tensor& a : slices) {
    for (const Tensor& b : slices) {
      const std::vector<int64_t> elements = a.to_integers();
      const bool shared = std::ranges::find_first_of(elements, b.to_integers()) != elements.end();
      EXPECT_EQ(a.overlaps(b.transposed()), shared) << testing::PrintToString(a) << testing::PrintToString(b);
    }
  }
  EXPECT_FALSE(whole.overlaps(counting({3, 4})));
}

TEST(Device, ParsesItsOwnNamesAndRefusesOthers) {
  for (const Device device : {Device::cpu(), Device::interpreter()})
    EXPECT_EQ(Device::parse(device.info().id), device);
  for (const char* id : {"gpu", "cuda:", "cuda:1x", ""}) {
    EXPECT_THAT(message_of<DeviceError>([&] { Device::parse(id); }), HasSubstr("unknown device"));
  }
  EXPECT_THROW(Device::cuda(9999), DeviceError);
}

class Allocator : public testing::Test {
 protected:
  ~Allocator() override { allocator_.release_cached(); }

  std::shared_ptr<void> allocate(size_t bytes) {
    return allocator_.allocate(bytes, jit::interpreter_runtime().default_queue());
  }

  DeviceInfo info_{.id = "small", .memory_bytes = 1 << 20};
  int blocks_ = 0;
  int releases_ = 0;
  jit::CachingAllocator allocator_{info_, [this](size_t bytes) { return ++blocks_, std::malloc(bytes); },
                                   [this](void* block) { --blocks_, ++releases_, std::free(block); }};
};

TEST_F(Allocator, ReusesAFreedBlockOfAboutTheSameSize) {
  const void* first = allocate(100000).get();
  const std::shared_ptr<void> similar = allocate(99000);
  EXPECT_EQ(similar.get(), first);
  EXPECT_NE(allocate(99000).get(), first);
  allocate(1000);
  EXPECT_EQ(blocks_, 3);
}

TEST_F(Allocator, CountsWhatIsInUseAndItsPeak) {
  const std::shared_ptr<void> kept = allocate(4096);
  allocate(8192);
  EXPECT_THAT(allocator_.use(), testing::FieldsAre(4096, 12288, 12288, 12288));
  allocator_.release_cached();
  allocator_.reset_peak();
  EXPECT_THAT(allocator_.use(), testing::FieldsAre(4096, 4096, 4096, 4096));
}

TEST_F(Allocator, EmptiesItsCacheBeforeItGivesUp) {
  allocate(400000);
  const std::shared_ptr<void> large = allocate(900000);
  EXPECT_EQ(blocks_, 1);
  EXPECT_EQ(message_of<OutOfMemoryError>([&] { allocate(400000); }),
            "out of memory on small: wanted 0.4 MiB more, with 0.9 MiB in use of 1.0 MiB");
}

TEST_F(Allocator, KeepsItsCacheWithinItsShareOfTheDevice) {
  allocator_.share_among(4);
  for (size_t bytes = 1000; bytes < 200000; bytes += bytes / 2) allocate(bytes);
  EXPECT_LE(allocator_.use().peak_reserved, info_.memory_bytes / 4);
  // Another process may leave its share unused.
  EXPECT_NE(allocate(900000), nullptr);
}

TEST_F(Allocator, ReleasesOldBlocksAndNoneThatARepeatedStepUses) {
  allocator_.share_among(4);
  const auto step = [&] {
    const std::shared_ptr<void> kept = allocate(30000);
    for (const size_t bytes : {60000, 4000, 90000}) allocate(bytes);
  };
  allocate(150000);
  step();
  EXPECT_EQ(releases_, 1);
  for (int repeat = 0; repeat < 3; ++repeat) step();
  EXPECT_EQ(releases_, 1);
  EXPECT_EQ(blocks_, 4);
}

TEST(HostMemory, KeepsToTheLeastLimitOfAControlGroupOrThoseAboveIt) {
  const auto bytes_with = [](const std::map<std::string, std::string>& files) {
    const TemporaryFolder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text << '\n';
    }
    return jit::host_memory_bytes(root.path());
  };
  const size_t all = bytes_with({});
  EXPECT_GT(all, 1 << 20);
  EXPECT_EQ(bytes_with({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/memory.max", "max"}}), all);
  EXPECT_EQ(bytes_with({{"proc/self/cgroup", "0::/job/step/task"},
                        {"sys/fs/cgroup/job/memory.max", "4096"},
                        {"sys/fs/cgroup/job/step/memory.max", "8192"},
                        {"sys/fs/cgroup/job/step/task/memory.max", "max"}}),
            4096);
  EXPECT_EQ(bytes_with({{"proc/self/cgroup", "5:pids:/\n4:memory:/docker/unseen\n0::/"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "12288"}}),
            12288);
}

}  // namespace
}  // namespace weft::test
