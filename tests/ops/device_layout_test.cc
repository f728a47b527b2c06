#include "weft/ops/attention/device_layout.h"

#include <vector>

#include "weft/ops/attention/attention.h"
#include "weft/ops/attention/tile_lists.h"
#include "weft/tests/ops/common.h"

namespace weft::test {
namespace {

ops::PackedLayout layout_on_device(const ops::PackedLayout& host, Device device) {
  return ops::TileLists::layout_on_device(integers(host.boundaries(), device), host.tokens(), host.longest());
}

TEST_P(EveryBackend, OffsetsOnTheDeviceAreKeptInOrderAndInRange) {
  const Tensor ends = integers({-4, 3, 2, 7, 99, 8}, device());
  EXPECT_THAT(ops::bounded_offsets(ends, 9, /*covers=*/false).to_integers(),
              testing::ElementsAre(0, 0, 3, 3, 7, 9, 9));
  EXPECT_THAT(ops::bounded_offsets(ends.slice(0, 0, 3), 9, /*covers=*/true).to_integers(),
              testing::ElementsAre(0, 0, 3, 9));

  // The highest so far carries over from one step of the kernel to the next.
  std::vector<int64_t> many(300, 1);
  many[0] = 5;
  EXPECT_EQ(ops::bounded_offsets(integers(many, device()), 9, /*covers=*/false).to_integers().back(), 5);
}

TEST_P(EveryBackend, TileListsOnTheDeviceAreTheHostsAndThenEmpty) {
  // More documents and more tiles than one step of a kernel takes, and some empty documents.
  std::vector<int64_t> boundaries{0, 0, 2100};
  for (int64_t i = 0; i < 150; ++i) boundaries.push_back(boundaries.back() + i * 7 % 37);
  const ops::PackedLayout host(boundaries, device());
  const ops::PackedLayout layout = layout_on_device(host, device());
  for (const auto heaviest : {ops::TileLists::Heaviest::first, ops::TileLists::Heaviest::last}) {
    for (const int64_t height : {int64_t{16}, int64_t{1} << 30}) {
      std::vector<int64_t> expected = ops::TileLists::of(host, height, heaviest).to_integers();
      const std::vector<int64_t> listed = ops::TileLists::of(layout, height, heaviest).to_integers();
      ASSERT_GE(listed.size(), expected.size());
      expected.resize(listed.size());
      EXPECT_EQ(listed, expected) << "tiles of " << height;
    }
  }
}

TEST_P(EveryBackend, AttentionIsTheSameWithOffsetsOnTheDevice) {
  const ops::PackedLayout host({0, 0, 1, 129, 129, 150}, device());
  const auto heads = [&](int64_t count, uint32_t seed) {
    return randn({host.tokens(), count, 64}, Seed{seed}, device(), bf16);
  };
  const auto results = [&](const ops::PackedLayout& layout) {
    const ops::Qkv in{heads(4, 1), heads(2, 2), heads(2, 3)};
    const ops::Qkv gradients{heads(4, 0), heads(2, 0), heads(2, 0)};
    const ops::AttentionResult result = ops::attention(in, layout);
    ops::attention_backward(heads(4, 4), in, result, layout, gradients);
    return std::vector{result.out.to_floats(), gradients.q.to_floats(), gradients.k.to_floats(),
                       gradients.v.to_floats()};
  };
  EXPECT_EQ(results(layout_on_device(host, device())), results(host));
}

}  // namespace
}  // namespace weft::test
