#include "weft/ops/streaming.h"

#include <algorithm>

namespace weft::ops {

using namespace dsl;

namespace {

constexpr int64_t kLanes = 32;
constexpr int64_t kWarps = 4;
constexpr int64_t kMaxWarps = 16;

}  // namespace

int64_t tile_elements(Device device, int64_t per_thread) {
  // A CPU kernel's few live tiles then fit the first-level cache together.
  constexpr int64_t kCpuElements = 2048;
  return device.is_cuda() ? kWarps * kLanes * per_thread : kCpuElements;
}

RowTile row_tile(Device device, int64_t width, int64_t per_thread) {
  const int64_t elements = tile_elements(device, per_thread);
  const int64_t columns = std::min(next_power_of_two(width), elements);
  return {.rows = elements / columns, .columns = columns};
}

RowTile whole_row_tile(Device device, int64_t width, int64_t per_thread) {
  const int64_t columns = next_power_of_two(width);
  return {.rows = row_tile(device, width, per_thread).rows,
          .columns = columns,
          .warps = static_cast<int>(std::clamp(columns / (kLanes * per_thread), kWarps, kMaxWarps))};
}

int64_t share_count(Device device, int64_t tiles, int warps) {
  // Enough blocks to keep the memory busy, and few enough that all are resident at once.
  constexpr int64_t kWarpsPerProcessor = 8;
  constexpr int64_t kCpuShares = 64;
  return std::min(
      tiles, device.is_cuda() ? ceil_div(kWarpsPerProcessor, warps) * device.info().processors : kCpuShares);
}

void Share::for_each(bool load_ahead, const std::function<void(const Scalar&)>& body) const {
  const Scalar turns = (ceil_div(size, extent) + (count - 1 - index)) / count;
  for (const Scalar turn : range(turns).pipelined(load_ahead ? 4 : 0)) body((turn * count + index) * extent);
}

void deposit(const InOut& out, const Indices& origin, const Tile& tile, bool accumulate) {
  if (accumulate) {
    out.store(origin, out.load(origin, tile.shape()) + tile);
  } else {
    out.store(origin, tile);
  }
}

}  // namespace weft::ops
