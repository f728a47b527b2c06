#include "weft/train/metrics.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::train {
namespace {

using Scalars = std::vector<std::pair<std::string, double>>;

/// Those that both logs have, under one name.
Scalars common_scalars(const StepMetrics& metrics) {
  const StepResult& result = metrics.result;
  Scalars all{{"loss", result.loss},
              {"grad_norm", result.gradient_norm},
              {"lr", metrics.learning_rate},
              {"epoch", metrics.epoch},
              {"tokens_per_s", static_cast<double>(result.targets) / metrics.seconds},
              {"input_tokens_per_s", static_cast<double>(metrics.input_tokens) / metrics.seconds}};
  if (metrics.ideal_seconds) all.emplace_back("mfu", *metrics.ideal_seconds / metrics.seconds);
  for (const auto& [name, value] : result.metrics) all.emplace_back(name, value);
  for (const auto& [name, value] : result.auxiliary_losses) all.emplace_back(name, value);
  if (metrics.held_out_loss) all.emplace_back("eval_loss", *metrics.held_out_loss);
  for (const auto& [name, value] : metrics.held_out_metrics) all.emplace_back("eval_" + name, value);
  return all;
}

/// The busiest expert's load over the mean load: 1 if routing is even.
double imbalance(const std::vector<int64_t>& loads) {
  const auto total = static_cast<double>(std::reduce(loads.begin(), loads.end()));
  return total == 0 ? 1 : static_cast<double>(std::ranges::max(loads) * std::ssize(loads)) / total;
}

}  // namespace

std::string json_number(double value) {
  return std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null";
}

std::string StepMetrics::json_line() const {
  std::string line = absl::StrCat(R"({"step": )", step);
  const auto add = [&](const std::string& key, const absl::AlphaNum& value) {
    absl::StrAppend(&line, ", \"", key, "\": ", value);
  };
  for (const auto& [key, value] : common_scalars(*this)) add(key, json_number(value));
  if (!ideal_seconds) add("mfu", "null");
  add("tokens", result.targets);
  add("seconds", json_number(seconds));
  add("peak_memory_bytes", peak_memory_bytes);
  if (result.skipped) add("skipped", "true");
  if (!result.routers.expert_loads.empty()) {
    const auto spell = [](std::string* text, const std::vector<int64_t>& loads) {
      absl::StrAppend(text, "[", absl::StrJoin(loads, ","), "]");
    };
    add("expert_load", "[" + absl::StrJoin(result.routers.expert_loads, ",", spell) + "]");
  }
  return line + "}\n";
}

Scalars StepMetrics::scalars() const {
  Scalars all = common_scalars(*this);
  for (size_t router = 0; router < result.routers.expert_loads.size(); ++router) {
    all.emplace_back(absl::StrFormat("expert_load/router_%02d", router),
                     imbalance(result.routers.expert_loads[router]));
  }
  return all;
}

}  // namespace weft::train
