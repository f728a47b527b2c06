// The lists of tiles for documents whose offsets lie on the device.
#include "weft/ops/attention/device_layout.h"

#include <vector>

#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

TEST_P(Soak, TileListsOnTheDevice) {
  std::vector<int64_t> ends{1};
  for (int64_t i = 0; i < 4000; ++i) ends.push_back(ends.back() + i * 7 % 301);
  const Tensor given = integers(ends, device());
  check_repeatable("tile lists", [&] {
    const Tensor offsets = ops::bounded_offsets(given, ends.back(), /*covers=*/true);
    const Tensor tiles = ops::cut_documents(offsets, ends.back(), 64);
    return std::vector{offsets, tiles, ops::sort_tiles(tiles, true), ops::sort_tiles(tiles, false)};
  });
}

}  // namespace
}  // namespace weft::test
