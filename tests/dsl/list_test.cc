#include <optional>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/jit/runtime/kernel_info.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::AllOf;
using testing::HasSubstr;

/// Adds each x, times its index plus one, to its y.
void add_multiples(List<In> xs, List<InOut> ys, std::optional<List<Out>> copies) {
  for (auto [i, first] : tiles(xs, 256)) {
    const Tile y = ys[i].load({first}, {256}) + (i + 1) * xs[i].load({first}, {256});
    ys[i].store({first}, y);
    if (copies) (*copies)[i].store({first}, y);
  }
}

/// The ys are slices of one tensor, in falling order, with `gap` elements between them that must stay zero.
void expect_multiples(const Shape& sizes, int64_t gap, Device device) {
  int64_t end = gap;
  for (const int64_t size : sizes) end += size + gap;
  const Tensor frame = Tensor::zeros({end}, f32, device);
  Array expected = Array::filled({end});
  std::vector<Tensor> xs;
  std::vector<Tensor> ys;
  std::vector<Tensor> copies;
  for (const int64_t size : sizes) {
    end -= size + gap;
    xs.push_back(random_integers({size}, 10, Seed{static_cast<uint32_t>(xs.size())}, device));
    ys.push_back(frame.slice(0, end, end + size));
    copies.push_back(Tensor::empty({1, size}, bf16, device));
    const Array x = xs.back();
    for (int64_t j = 0; j < size; ++j) expected(end + j) = static_cast<double>(xs.size()) * x(j);
  }
  launch(add_multiples, xs, ys, copies);
  EXPECT_THAT(frame, IsExactly(expected));
  for (size_t i = 0; i < sizes.size(); ++i) EXPECT_THAT(copies[i].select(0, 0), IsExactly(ys[i])) << i;
}

TEST_P(EveryBackend, TilesCoverEachTensorOfAListOnce) {
  expect_multiples({0, 1, 255, 256, 0, 0, 257, 1000, 3, 512, 0}, 3, device());
  expect_multiples({7}, 1, device());
}

TEST_P(EveryBackend, AListOfWholeVectorsKeepsToItsTensors) {
  expect_multiples({8, 248, 0, 256, 264, 1024, 16}, 4, device());
}

void list_sizes(List<In> xs, Out sizes) {
  for (Scalar i : grid(xs.size() + 2)) sizes.store_at({i}, xs[i - 1].size(0));
}

TEST_P(EveryBackend, AViewOutsideAListIsEmpty) {
  const Tensor sizes = Tensor::empty({4}, i32, device());
  launch(list_sizes, std::vector{Tensor::empty({2, 3}, u8, device()), Tensor::empty({}, u8, device())},
         sizes);
  EXPECT_THAT(sizes, IsExactly({{4}, {0, 6, 1, 0}}));
}

TEST(List, OneKernelServesEveryLength) {
  const Device device = Device::interpreter();
  std::vector<Tensor> xs;
  std::vector<Tensor> ys;
  size_t kernels = 0;
  for (int64_t length = 1; length <= 5; ++length) {
    xs.push_back(Tensor::zeros({4 * length}, f32, device));
    ys.push_back(Tensor::zeros({4 * length}, f32, device));
    launch(add_multiples, xs, ys, std::vector<Tensor>());
    if (length == 1) kernels = compiled_kernels(device).size();
  }
  EXPECT_EQ(compiled_kernels(device).size(), kernels);
}

TEST(List, ErrorsNameTheTensor) {
  using Tensors = std::vector<Tensor>;
  const auto fresh = [](DType dtype = f32) { return Tensor::zeros({4, 4}, dtype, Device::interpreter()); };
  const auto add = [](const Tensors& xs, const Tensors& ys) {
    return [=] { launch(add_multiples, xs, ys, Tensors()); };
  };
  const Tensor x = fresh();
  EXPECT_THAT(message_of<ValueError>(add({x}, {})), HasSubstr("argument 1 is a list of no tensors"));
  EXPECT_THAT(message_of<ValueError>(add({x, Tensor()}, {fresh()})),
              HasSubstr("tensor 1 of argument 0 is absent"));
  EXPECT_THAT(message_of<DTypeError>(add({x}, {fresh(), fresh(f16)})),
              HasSubstr("tensor 1 of argument 1 is f16"));
  EXPECT_THAT(message_of<ShapeError>(add({x.transposed()}, {fresh()})), HasSubstr("contiguous"));
  const Tensor elsewhere = x.to(Device::cpu());
  EXPECT_THAT(message_of<DeviceError>(add({x, elsewhere}, {fresh()})), HasSubstr("tensor 1 of argument 0"));
  EXPECT_THAT(message_of<DeviceError>(add({x}, {elsewhere})), HasSubstr("argument 1"));

  EXPECT_EQ(message_of<ValueError>(add({x, x}, {fresh(), fresh()})), "nothing was thrown");
  EXPECT_THAT(message_of<ValueError>(add({x, x.select(0, 1)}, {fresh(), x.select(0, 3)})),
              HasSubstr("tensor 0 of argument 0 overlaps tensor 1 of argument 1"));
  EXPECT_THAT(message_of<ValueError>(add({fresh(), fresh()}, {x, x})),
              HasSubstr("tensor 0 of argument 1 overlaps tensor 1 of argument 1"));
  EXPECT_THAT(message_of<ValueError>([&] { launch(list_sizes, Tensors{x}, x.select(0, 2)); }),
              AllOf(HasSubstr("tensor 0 of argument 0"), HasSubstr("overlaps argument 1")));
}

}  // namespace
}  // namespace weft::test
