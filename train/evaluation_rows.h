#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "weft/distributed/communicator.h"

namespace weft::train {

/// This rank's micro-batches of an evaluation of `count` rows. All ranks get as many, so the last may be
/// empty.
inline std::vector<std::vector<int64_t>> evaluation_rows(const distributed::Communicator& data, int64_t count,
                                                         int64_t micro_batch) {
  const int64_t at_once = std::min(micro_batch, count) * data.size();
  std::vector<std::vector<int64_t>> batches;
  for (int64_t first = 0; first < count; first += at_once) {
    std::vector<int64_t>& own = batches.emplace_back();
    for (int64_t row = first + data.rank(); row < std::min(first + at_once, count); row += data.size())
      own.push_back(row);
  }
  return batches;
}

}  // namespace weft::train
