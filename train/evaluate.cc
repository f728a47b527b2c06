#include "weft/train/evaluate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "weft/dsl/error.h"

namespace weft::train {

Evaluation evaluate(nn::LanguageModel& model, const PackedRows& rows, int64_t micro_batch) {
  if (micro_batch < 1)
    throw ValueError(absl::StrCat("evaluate: micro_batch is ", micro_batch, ", needs at least 1"));
  double sum = 0;
  int64_t targets = 0;
  for (int64_t first = 0; first < rows.size(); first += micro_batch) {
    std::vector<int64_t> chosen(std::min(micro_batch, rows.size() - first));
    std::iota(chosen.begin(), chosen.end(), first);
    const Batch batch = rows.batch(chosen);
    const MicroBatch micro(batch, 0, batch.row_count(), model.device());
    nn::UnitRunner runner;
    const nn::Variable hidden =
        model.hidden_states({.ids = micro.ids, .layout = micro.layout}, runner).hidden;
    sum += model.head_cross_entropy(hidden, micro.labels, {}, {}).to_floats()[0];
    targets += batch.targets();
  }
  return {targets == 0 ? 0 : sum / static_cast<double>(targets), targets};
}

}  // namespace weft::train
