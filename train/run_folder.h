#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "weft/nn/io/files.h"
#include "weft/train/trainer.h"

namespace weft::train {

/// One line of metrics.jsonl.
struct StepMetrics {
  /// From 1.
  int64_t step = 0;
  StepResult result;
  double learning_rate = 0;
  /// By the wall clock, without evaluation.
  double seconds = 0;
  size_t peak_memory_bytes = 0;
  /// After the step's update.
  std::optional<double> held_out_loss;

  [[nodiscard]] double tokens_per_second() const { return static_cast<double>(result.targets) / seconds; }
};

/// A number as JSON, which has only null for a NaN or an infinity.
std::string json_number(double value);

/// The folder that a run writes: metrics.jsonl and model/. One run at a time holds it.
class RunFolder {
 public:
  /// Creates it. One that holds another run is refused unless `overwrite` is set, and even then that
  /// run's metrics stay until this one has some, and its model until this one has saved its own.
  RunFolder(nn::Path path, bool overwrite);

  /// The line is in the file when this returns.
  void log(const StepMetrics& metrics);

  /// Has `write` fill an empty folder, which then becomes model/. Gives that path.
  nn::Path save_model(const std::function<void(const nn::Path&)>& write) const;

 private:
  [[nodiscard]] nn::Path metrics_path() const { return path_ / "metrics.jsonl"; }

  nn::Path path_;
  std::shared_ptr<std::FILE> metrics_;
  bool has_logged_ = false;
};

}  // namespace weft::train
