#include "weft/train/run_folder.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::train {

namespace fs = std::filesystem;

std::string json_number(double value) {
  return std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null";
}

RunFolder::RunFolder(nn::Path path, bool overwrite) : path_(std::move(path)) {
  nn::create_folder(path_);
  std::error_code error;
  // A run that failed before its first step leaves an empty file, which is nothing to protect.
  const bool has_metrics = fs::file_size(metrics_path(), error) > 0 && !error;
  if (!overwrite && (has_metrics || fs::exists(path_ / "model", error))) {
    throw FileError(path_.string() + " holds another run: choose another --out, or give --overwrite");
  }
  std::FILE* file = std::fopen(metrics_path().c_str(), "ae");
  if (file == nullptr) nn::throw_file_error("write", metrics_path());
  metrics_.reset(file, [](std::FILE* opened) { std::fclose(opened); });
  // A file system without locks gives another error, and is no reason to stop.
  if (flock(fileno(file), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw FileError(path_.string() + " is in use by a run that has not ended: choose another --out");
  }
}

void RunFolder::log(const StepMetrics& metrics) {
  std::string line = absl::StrCat(R"({"step": )", metrics.step);
  const auto add = [&](const char* key, const std::string& value) {
    absl::StrAppend(&line, ", \"", key, "\": ", value);
  };
  add("loss", json_number(metrics.result.loss));
  add("grad_norm", json_number(metrics.result.gradient_norm));
  add("lr", json_number(metrics.learning_rate));
  add("tokens", std::to_string(metrics.result.targets));
  add("tokens_per_s", json_number(metrics.tokens_per_second()));
  add("seconds", json_number(metrics.seconds));
  add("peak_memory_bytes", std::to_string(metrics.peak_memory_bytes));
  if (metrics.result.routers.balance_loss) add("aux_loss", json_number(*metrics.result.routers.balance_loss));
  if (metrics.held_out_loss) add("eval_loss", json_number(*metrics.held_out_loss));
  line += "}\n";

  const bool is_first = !std::exchange(has_logged_, true);
  if ((is_first && ftruncate(fileno(metrics_.get()), 0) != 0) ||
      std::fputs(line.c_str(), metrics_.get()) < 0 || std::fflush(metrics_.get()) != 0) {
    nn::throw_file_error("write", metrics_path());
  }
}

nn::Path RunFolder::save_model(const std::function<void(const nn::Path&)>& write) const {
  nn::Path model = path_ / "model";
  const nn::Path staging = absl::StrCat(model.string(), ".partial-", getpid());
  const nn::Path replaced = absl::StrCat(model.string(), ".replaced-", getpid());
  std::error_code ignored;
  nn::create_folder(staging);
  try {
    write(staging);
  } catch (const Error&) {
    fs::remove_all(staging, ignored);
    throw;
  }
  if ((std::rename(model.c_str(), replaced.c_str()) != 0 && errno != ENOENT) ||
      std::rename(staging.c_str(), model.c_str()) != 0) {
    nn::throw_file_error("move the model in " + staging.string() + " to", model);
  }
  fs::remove_all(replaced, ignored);
  return model;
}

}  // namespace weft::train
