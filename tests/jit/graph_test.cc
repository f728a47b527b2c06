#include "weft/jit/runtime/graph.h"

#include <array>

#include "weft/dsl/error.h"
#include "weft/jit/launch.h"
#include "weft/jit/runtime/profile.h"
#include "weft/jit/runtime/stream.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::ElementsAre;
using testing::HasSubstr;

void add_vector(In x, InOut y) {
  for (Scalar i : tiles(y.size(0), 256)) y.store({i}, y.load({i}, {256}) + x.load({i}, {256}));
}

TEST_P(EveryBackend, AGraphReplaysLaunchesFillsAndUploadsOnNewElements) {
  const Tensor x = Tensor::from_floats({1, 2, 3}, {3}, f32, device());
  const Tensor total = Tensor::zeros({3}, f32, device());
  Tensor made;
  const Graph graph(device(), [&] {
    made = Tensor::zeros({3}, f32, device());
    launch(add_vector, Tensor::from_floats({10, 20, 30}, {3}, f32, device()), made);
    launch(add_vector, x, made);
    launch(add_vector, made, total);
  });
  EXPECT_THAT(total.to_floats(), ElementsAre(0, 0, 0));
  graph.replay();
  EXPECT_THAT(made.to_floats(), ElementsAre(11, 22, 33));
  x.upload(Tensor::from_floats({4, 5, 6}, {3}, f32, device()).to_bytes());
  const Profile profile;
  graph.replay();
  EXPECT_THAT(total.to_floats(), ElementsAre(25, 47, 69));
  EXPECT_THAT(profile.table(), HasSubstr("add_vector [3] [3]"));
}

/// On a GPU only the small launches start early. Each reads what the last blocks of a large one wrote.
TEST_P(EveryBackend, AGraphKeepsSmallAndLargeLaunchesInOrder) {
  const int64_t size = device().is_cuda() ? 1 << 22 : 1 << 10;
  const Tensor a = Tensor::zeros({size}, f32, device());
  const Tensor b = Tensor::zeros({size}, f32, device());
  const auto last = [&](const Tensor& x) { return x.slice(0, size - 1, size); };
  const Graph graph(device(), [&] {
    launch(add_vector, Tensor::from_floats({1}, {1}, f32, device()), last(b));
    for (int round = 0; round < 16; ++round) {
      launch(add_vector, b, a);
      launch(add_vector, last(a), last(b));
    }
  });
  graph.replay();
  // These are the Fibonacci numbers 32 and 33.
  EXPECT_THAT(last(a).to_floats(), ElementsAre(2178309));
  EXPECT_THAT(last(b).to_floats(), ElementsAre(3524578));
}

TEST_P(EveryBackend, AGraphKeepsItsMemoryAndReusesItInside) {
  constexpr int64_t kSize = 1 << 14;
  const Tensor total = Tensor::zeros({kSize}, f32, device());
  Tensor x = randn({kSize}, Seed{1}, device());
  const Array expected = 8 * Array(x);
  const size_t before = device().memory_use().allocated;
  {
    const Graph graph(device(), [&] {
      for (int i = 0; i < 4; ++i) {
        const Tensor doubled = Tensor::zeros({kSize}, f32, device());
        launch(add_vector, x, doubled);
        launch(add_vector, x, doubled);
        launch(add_vector, doubled, total);
      }
    });
    x = {};
    EXPECT_EQ(device().memory_use().allocated, before + total.bytes());
    const std::array others{Tensor::zeros({kSize}, f32, device()), Tensor::zeros({kSize}, f32, device())};
    graph.replay();
    for (const Tensor& other : others) EXPECT_THAT(other, IsExactly(Array::filled({kSize})));
  }
  EXPECT_EQ(device().memory_use().allocated, before - total.bytes());
  EXPECT_THAT(total, IsClose(expected, tolerance(f32, 4)));
}

TEST_P(EveryBackend, AGraphRefusesWhatNeedsTheHost) {
  const Tensor x = Tensor::zeros({3}, f32, device());
  const auto refusal = [&](const std::function<void()>& work) {
    return message_of<DeviceError>([&] { Graph(device(), work); });
  };
  const Stream outer = Stream::current(device());
  const Graph empty(device(), [] {});
  const auto checked = [](In values) {
    for (Scalar i : grid(3)) check(values.at({i}) == 0, "it is not zero");
  };
  EXPECT_THAT(refusal([&] { static_cast<void>(x.to_floats()); }),
              HasSubstr("a copy to the host cannot be recorded"));
  EXPECT_THAT(refusal([&] { Stream::current(device()).synchronize(); }), HasSubstr("a wait for the device"));
  EXPECT_THAT(refusal([&] { outer.wait_for(Stream::current(device())); }), HasSubstr("another stream"));
  EXPECT_THAT(refusal([&] { launch(checked, x); }), HasSubstr("a print or a check"));
  EXPECT_THAT(refusal([&] { empty.replay(); }), HasSubstr("another graph"));
  empty.replay();
  EXPECT_THAT(x.to_floats(), ElementsAre(0, 0, 0));
}

}  // namespace
}  // namespace weft::test
