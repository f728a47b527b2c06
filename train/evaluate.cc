#include "weft/train/evaluate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <vector>

#include "weft/train/evaluation_rows.h"
#include "weft/train/metric_sums.h"

namespace weft::train {

Evaluation evaluate(const distributed::ShardedBackbone& model, const PackedRows& rows, int64_t micro_batch) {
  return evaluate(model, rows, micro_batch, cross_entropy_objective());
}

Evaluation evaluate(const distributed::ShardedBackbone& model, const PackedRows& rows, int64_t micro_batch,
                    const TrainingObjective& objective) {
  if (micro_batch < 1)
    throw ValueError(absl::StrCat("evaluate: micro_batch is ", micro_batch, ", needs at least 1"));
  const distributed::Communicator& data = model.mesh().data();
  double sum = 0;
  int64_t targets = 0;
  int64_t own_count = 0;
  MetricSums metrics;
  for (const std::vector<int64_t>& own : evaluation_rows(data, rows.size(), micro_batch)) {
    const Batch batch = rows.batch(own);
    own_count += objective.count(batch);
    const ObjectiveResult result =
        objective.forward(model, MicroBatch(batch, 0, std::ssize(own), model.device()), {});
    metrics.add(result.metrics, model.device());
    sum += result.loss.global_sum.to_floats().front();
    targets += result.loss.global_count.to_integers().front();
  }
  metrics.sum_over(data);
  const auto count = static_cast<double>(std::max<int64_t>(data.sum(own_count, "the objective's count"), 1));
  return {sum / count, targets, metrics.means(count)};
}

}  // namespace weft::train
