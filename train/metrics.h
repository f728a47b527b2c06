#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/train/trainer.h"

namespace weft::train {

/// What a run reports of one step.
struct StepMetrics {
  /// From 1.
  int64_t step = 0;
  /// The passes over the data that have been made.
  double epoch = 0;
  StepResult result;
  double learning_rate = 0;
  /// By the wall clock, without evaluation and saving.
  double seconds = 0;
  /// With those that are no target, on all ranks.
  int64_t input_tokens = 0;
  /// What the step would take at the devices' peak, if that is known.
  std::optional<double> ideal_seconds;
  size_t peak_memory_bytes = 0;
  /// After the step's update.
  std::optional<double> held_out_loss;
  std::vector<NamedValue> held_out_metrics;

  /// Its line of metrics.jsonl.
  [[nodiscard]] std::string json_line() const;
  /// What TensorBoard plots, by tag.
  [[nodiscard]] std::vector<std::pair<std::string, double>> scalars() const;
};

/// A number as JSON, which has only null for a NaN or an infinity.
std::string json_number(double value);

}  // namespace weft::train
