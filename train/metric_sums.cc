#include "weft/train/metric_sums.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/sum.h"

namespace weft::train {
namespace {

constexpr int64_t kMetricColumns = 4;

}  // namespace

void MetricSums::add(const std::vector<MetricTerms>& metrics, Device device) {
  std::vector<std::string> names;
  for (const MetricTerms& metric : metrics) names.push_back(metric.name);
  if (!sums_.defined()) {
    names_ = names;
    sums_ = Tensor::zeros({std::ssize(names), kMetricColumns}, f32, device);
  }
  if (names != names_) {
    throw ValueError(absl::StrCat("the objective gave the metrics [", absl::StrJoin(names_, ", "),
                                  "] and then [", absl::StrJoin(names, ", "),
                                  "], needs the same for every micro-batch"));
  }
  for (int64_t i = 0; i < std::ssize(metrics); ++i) {
    const Tensor& values = metrics[i].values;
    ops::Check("the objective's metrics").floats(names[i], values, values.shape());
    ops::sum_leading(ops::contiguous(values).reshape({values.elements()}),
                     {sums_.select(0, i).select(0, 0), /*accumulate=*/true});
  }
}

void MetricSums::sum_over(const distributed::Communicator& ranks) const {
  if (!names_.empty()) ranks.all_reduce(sums_, sums_, "the metrics " + absl::StrJoin(names_, ", "));
}

std::vector<NamedValue> MetricSums::means(double count) const {
  if (names_.empty()) return {};
  const std::vector<float> sums = sums_.to_floats();
  std::vector<NamedValue> means;
  for (size_t i = 0; i < names_.size(); ++i) means.push_back({names_[i], sums[i * kMetricColumns] / count});
  return means;
}

}  // namespace weft::train
