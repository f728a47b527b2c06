#include "weft/train/evaluate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/distributed/losses.h"

namespace weft::train {

Evaluation evaluate(const distributed::ShardedBackbone& model, const PackedRows& rows, int64_t micro_batch) {
  if (micro_batch < 1)
    throw ValueError(absl::StrCat("evaluate: micro_batch is ", micro_batch, ", needs at least 1"));
  const distributed::Communicator& data = model.mesh().data();
  const int64_t at_once = std::min(micro_batch, rows.size()) * data.size();
  double sum = 0;
  int64_t targets = 0;
  for (int64_t first = 0; first < rows.size(); first += at_once) {
    std::vector<int64_t> own;
    for (int64_t row = first + data.rank(); row < std::min(first + at_once, rows.size()); row += data.size())
      own.push_back(row);
    const MicroBatch micro(rows.batch(own), 0, std::ssize(own), model.device());
    const distributed::Loss loss =
        forward_packed_causal(model, micro.ids, micro.labels, micro.layout, {.shift = false});
    sum += loss.global_sum.to_floats().front();
    targets += loss.global_count.to_integers().front();
  }
  return {targets == 0 ? 0 : sum / static_cast<double>(targets), targets};
}

}  // namespace weft::train
