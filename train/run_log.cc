#include "weft/train/run_log.h"

#include <absl/strings/str_format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <thread>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/train/tensorboard.h"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kEvents = "tensorboard";
constexpr const char* kEventsPrefix = "events.out.tfevents.";
constexpr const char* kEventsSuffix = ".weft";

std::shared_ptr<std::FILE> open_to_append(const nn::Path& path) {
  std::FILE* file = std::fopen(path.c_str(), "abe");
  if (file == nullptr) nn::throw_file_error("write", path);
  return {file, [](std::FILE* opened) { std::fclose(opened); }};
}

void append(std::FILE* file, const std::string& bytes, const nn::Path& path) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size() || std::fflush(file) != 0) {
    nn::throw_file_error("write", path);
  }
}

/// A file system without locks gives another error, and is no reason to stop.
bool lock(std::FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

[[noreturn]] void refuse_in_use(const nn::Path& folder) {
  throw FileError(folder.string() +
                  " is in use by a run that has not ended: stop that one, or choose another --out");
}

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// Up to the first line that is of `step` or a later one, or that a kill cut short. Any other line stays.
off_t bytes_before(int64_t step, const nn::Path& metrics) {
  if (step == 1) return 0;
  std::ifstream file(metrics, std::ios::binary);
  off_t kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); kept += std::ssize(line) + 1) {
    try {
      if (nn::Json::parse(line, kMetrics)["step"].integer() >= step) break;
    } catch (const FileError&) {
      continue;
    }
  }
  return kept;
}

void remove_events(const nn::Path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == kEventsSuffix) fs::remove(entry, ignored);
  }
}

}  // namespace

RunLog::RunLog(nn::Path folder) : folder_(std::move(folder)), metrics_(open_to_append(folder_ / kMetrics)) {
  if (!lock(metrics_.get())) refuse_in_use(folder_);
}

RunLog::Summary RunLog::summarize(const nn::Path& folder) {
  constexpr std::string_view kStart = R"({"step": )";
  Summary summary;
  std::ifstream file(folder / kMetrics, std::ios::binary);
  bool has_other_lines = false;
  for (std::string line; std::getline(file, line);) {
    summary.is_empty = false;
    const bool starts_as_ours = line.starts_with(kStart) || kStart.starts_with(line);
    // A kill may have cut the last line short.
    if (file.eof() && starts_as_ours) break;
    if (starts_as_ours && line.find(R"("peak_memory_bytes": )") != std::string::npos) {
      summary.last_step = std::strtoll(&line[kStart.size()], nullptr, /*base=*/10);
      summary.is_of_first_release = line.find(R"("epoch": )") == std::string::npos;
    } else {
      has_other_lines = true;
    }
  }
  summary.is_foreign = has_other_lines && summary.last_step == 0;
  return summary;
}

void RunLog::wait_until_closed(const nn::Path& folder) {
  if (std::error_code ignored; !fs::exists(folder / kMetrics, ignored)) return;
  const std::shared_ptr<std::FILE> file = open_to_append(folder / kMetrics);
  constexpr int kMostWaits = 100;
  for (int waits = 0; !lock(file.get()); ++waits) {
    if (waits == kMostWaits) refuse_in_use(folder);
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
}

void RunLog::add(const StepMetrics& metrics) {
  if (events_ == nullptr) start_at(metrics.step);
  append(metrics_.get(), metrics.json_line(), folder_ / kMetrics);
  append(events_.get(), scalar_event(metrics.step, seconds_since_1970(), metrics.scalars()), events_path_);
}

void RunLog::sync() const { fsync(fileno(metrics_.get())); }

void RunLog::start_at(int64_t step) {
  if (ftruncate(fileno(metrics_.get()), bytes_before(step, folder_ / kMetrics)) != 0) {
    nn::throw_file_error("write", folder_ / kMetrics);
  }
  nn::create_folder(folder_ / kEvents);
  if (step == 1) remove_events(folder_ / kEvents);
  // TensorBoard reads a folder's files in the order of their names.
  const double now = seconds_since_1970();
  events_path_ = folder_ / kEvents / absl::StrFormat("%s%.6f%s", kEventsPrefix, now, kEventsSuffix);
  events_ = open_to_append(events_path_);
  append(events_.get(), event_file_header(step, now), events_path_);
}

}  // namespace weft::train
