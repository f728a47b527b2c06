// Memory that other libraries own: raw pointers and DLPack.
#include <dlpack/dlpack.h>

#include <array>

#include "weft/dsl/error.h"
#include "weft/jit/dlpack.h"
#include "weft/jit/launch.h"
#include "weft/jit/runtime/host_runtime.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

void twice(dsl::In x, dsl::Out y) {
  for (dsl::Scalar i : dsl::tiles(x.size(0), 16)) y.store({i}, x.load({i}, {16}) * 2);
}

Tensor wrap(void* data, const Shape& shape, const Shape& strides = {}) {
  return Tensor::wrap(data, shape, strides, f32, Device::cpu());
}

TEST(Wrap, KernelsWorkInTheCallersMemory) {
  std::array<float, 6> memory = {1, 0, 2, 0, 3, 0};
  launch(twice, wrap(memory.data(), {3}, {2}), wrap(&memory[1], {3}, {2}));
  EXPECT_THAT(memory, ElementsAre(1, 2, 2, 4, 3, 6));
  EXPECT_THAT(wrap(memory.data(), {2, 3}).strides(), ElementsAre(3, 1));
  EXPECT_THAT(wrap(memory.data(), {1, 6}, {-7, 1}).strides(), ElementsAre(6, 1));
  EXPECT_THAT(wrap(memory.data(), {2, 2}, {0, 2}).to_floats(), ElementsAre(1, 2, 1, 2));
  EXPECT_TRUE(wrap(nullptr, {0, 3}).to_floats().empty());
}

TEST_P(EveryBackend, LaunchSeesOverlapsOfWrappedMemory) {
  const Tensor own = Tensor::zeros({8}, f32, device());
  const auto part = [&](int first) {
    return Tensor::wrap(static_cast<float*>(own.data()) + first, {4}, {}, f32, device());
  };
  EXPECT_THAT(message_of<ValueError>([&] { launch(twice, part(0), part(3)); }), HasSubstr("overlaps"));
  EXPECT_THAT(message_of<ValueError>([&] { launch(twice, part(3), part(0)); }), HasSubstr("overlaps"));
  EXPECT_THAT(message_of<ValueError>([&] { launch(twice, own, part(4)); }), HasSubstr("overlaps"));
  EXPECT_NO_THROW(launch(twice, part(0), part(4)));
}

TEST(Wrap, RefusesWhatAKernelCannotAddress) {
  std::array<float, 8> memory{};
  const auto refusal = [&](const Shape& strides) {
    return message_of<ShapeError>([&] { wrap(memory.data(), {2, 3}, strides); });
  };
  EXPECT_THAT(refusal({1}), HasSubstr("each dimension needs one"));
  EXPECT_THAT(refusal({3, -1}), HasSubstr("negative"));
  EXPECT_THAT(refusal({2, 1}), HasSubstr("run into each other"));
  EXPECT_THAT(refusal({INT64_MAX, 1}), HasSubstr("too large"));
  EXPECT_THAT(message_of<ValueError>([&] { wrap(nullptr, {1}); }), HasSubstr("null"));
  EXPECT_THAT(message_of<ValueError>([&] { wrap(reinterpret_cast<char*>(memory.data()) + 2, {1}); }),
              HasSubstr("multiple of 4"));
}

/// Another library's 2×2 tensor, which starts at its second element.
struct Foreign {
  std::array<float, 5> memory = {0, 1, 2, 3, 4};
  std::array<int64_t, 2> shape = {2, 2};
  int deletions = 0;
  DLManagedTensor managed = {
      {memory.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, sizeof(float)},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

TEST(Dlpack, AnImportIsDeletedOnceWithItsLastView) {
  Foreign foreign;
  Tensor column = from_dlpack(&foreign.managed).select(1, 1);
  EXPECT_EQ(column.data(), &foreign.memory[2]);
  EXPECT_THAT(column.to_floats(), ElementsAre(2, 4));
  EXPECT_EQ(foreign.deletions, 0);
  column = {};
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(Dlpack, ARefusedImportStaysTheCallers) {
  Foreign foreign;
  DLTensor& tensor = foreign.managed.dl_tensor;
  const auto take = [&] { from_dlpack(&foreign.managed); };
  tensor.byte_offset = 1;
  EXPECT_THAT(message_of<ValueError>(take), HasSubstr("multiple of 4"));
  tensor.dtype.bits = 64;
  EXPECT_THAT(message_of<DTypeError>(take), HasSubstr("64 bits"));
  tensor.dtype.bits = 32;
  tensor.device.device_type = kDLMetal;
  EXPECT_THAT(message_of<DeviceError>(take), HasSubstr("type 8"));
  tensor.ndim = 9;
  EXPECT_THAT(message_of<ShapeError>(take), HasSubstr("9 dimensions"));
  EXPECT_EQ(foreign.deletions, 0);
  EXPECT_THROW(from_dlpack(nullptr), ValueError);
  EXPECT_THROW(from_dlpack(to_dlpack(Tensor())), ValueError);
}

TEST(Dlpack, AnExportKeepsItsMemoryAndComesBackAsTheSameView) {
  std::vector<Device> devices = {Device::cpu()};
  if (cuda_device_count() > 0) devices.push_back(Device::cuda());
  const std::vector<std::pair<DType, int>> codes = {{boolean, 6}, {u8, 1},    {i8, 0},   {i32, 0},
                                                    {u32, 1},     {i64, 0},   {f16, 2},  {bf16, 4},
                                                    {f32, 2},     {e4m3, 10}, {e5m2, 12}};
  for (const Device device : devices) {
    const size_t before = device.memory_use().allocated;
    for (const auto& [dtype, code] : codes) {
      DLManagedTensor* managed = to_dlpack(
          Tensor::from_floats(std::vector<float>{1, 1, 0, 0, 1, 0}, {2, 3}, dtype, device).transposed());
      EXPECT_GT(device.memory_use().allocated, before);
      EXPECT_EQ(managed->dl_tensor.dtype.code, code);
      const Tensor back = from_dlpack(managed);
      EXPECT_EQ(back.data(), managed->dl_tensor.data);
      EXPECT_TRUE(back.dtype() == dtype && back.device() == device);
      EXPECT_THAT(back.to_floats(), ElementsAre(1, 0, 1, 1, 0, 0));
    }
    EXPECT_EQ(device.memory_use().allocated, before);
  }
}

TEST(Dlpack, TheDeleterWaitsForTheConsumerBeforeItFreesTheMemory) {
  struct Watched final : jit::HostRuntime, jit::Queue {
    Watched() : HostRuntime({.kind = DeviceKind::cpu}) {}
    std::unique_ptr<jit::Executable> compile(const ir::Kernel& /*kernel*/) override { return nullptr; }
    Queue& new_queue() override { return *this; }
    void synchronize_all() override { note("all streams"); }
    void synchronize() override { note("the consumer"); }
    void note(const char* what) { waits.emplace_back(what, allocator().use().allocated > 0); }

    void upload(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
    void download(void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
    void fill(void* /*to*/, uint8_t /*byte*/, size_t /*bytes*/) override {}
    void wait_for(Queue& /*other*/) override {}
    std::function<jit::Interval()> time(const std::function<void()>& /*work*/) override { return {}; }

    /// Each wait, and whether the memory was still held.
    std::vector<std::pair<std::string, bool>> waits;
  };
  static auto& runtime = *new Watched;
  const Device device(runtime);
  DLManagedTensor* managed = to_dlpack(Tensor::empty({4}, f32, device), Stream(device));
  managed->deleter(managed);
  managed = to_dlpack(Tensor::empty({4}, f32, device));
  managed->deleter(managed);
  EXPECT_THAT(runtime.waits,
              ElementsAre(testing::Pair("the consumer", true), testing::Pair("all streams", true)));
  EXPECT_EQ(device.memory_use().allocated, 0);
}

TEST_P(EveryBackend, AnExportIsReadyOnItsConsumersStream) {
  if (GetParam() == Backend::sm_90a || GetParam() == Backend::sm_80)
    GTEST_SKIP() << "DLPack has no such device";
  const Stream consumer(device());
  const Tensor values = Tensor::from_floats(std::vector<float>(1 << 20, 3), {1 << 20}, f32, device());
  DLManagedTensor* managed = to_dlpack(values, consumer);
  const StreamScope scope(consumer);
  EXPECT_EQ(Tensor::wrap(managed->dl_tensor.data, values.shape(), {}, f32, device()).to_floats().back(), 3);
  managed->deleter(managed);
}

}  // namespace
}  // namespace weft::test
