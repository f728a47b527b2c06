#include "weft/ops/tuned_rows.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string>
#include <vector>

namespace weft::ops {
namespace {

struct Candidate : RowTile {};

std::string to_string(const Candidate& tile) {
  return absl::StrCat(tile.rows, "x", tile.columns, " warps=", tile.warps);
}

std::vector<Candidate> tiles_around(const RowTile& reference, Device device) {
  // With more, a thread's registers would not hold a kernel's few live tiles.
  constexpr int64_t kMostPerWarp = int64_t{32} * 64;
  constexpr int kMostWarps = 16;
  std::vector<Candidate> tiles{{reference}};
  for (const int64_t rows :
       {ceil_div(reference.rows, 2), reference.rows, 2 * reference.rows, 4 * reference.rows}) {
    for (const int warps : {reference.warps, std::min(2 * reference.warps, kMostWarps)}) {
      const Candidate tile{{rows, reference.columns, warps}};
      const bool suits = device.is_cuda()
                             ? rows * tile.columns <= warps * kMostPerWarp
                             : warps == reference.warps && (rows == 1 || tile.columns <= kMostPerWarp);
      if (suits && std::count(tiles.begin(), tiles.end(), tile) == 0) tiles.push_back(tile);
    }
  }
  return tiles;
}

}  // namespace

void run_with_best_tile(const tune::Problem& problem, const RowTile& reference,
                        const std::function<void(const RowTile&, const tune::Tensors&)>& operate) {
  tune::run(
      problem, Candidate{reference},
      [&] { return tiles_around(reference, problem.outputs.front().device()); }, operate);
}

}  // namespace weft::ops
