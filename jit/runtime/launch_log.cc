#include "weft/jit/runtime/launch_log.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include "weft/jit/runtime/environment.h"

namespace weft::jit {
namespace {

// These bound a long run's memory, and its events on a GPU.
constexpr size_t kMaxPending = 4096;
constexpr size_t kMaxEvents = 500'000;

thread_local LaunchLog* own_log = nullptr;

/// The log that $WEFT_PROFILE asks for, which is written when the process ends.
class ProcessLog {
 public:
  /// Never destroyed: static destructors may still launch kernels.
  static ProcessLog* instance() {
    static ProcessLog* const log = environment("WEFT_PROFILE").empty() ? nullptr : new ProcessLog;
    return log;
  }

  void add(const LaunchLog::Launch& launch) {
    log_.add(launch);
    const std::scoped_lock lock(mutex_);
    // Handlers run last to first, so this one comes before the device's driver shuts down.
    if (runtimes_.insert(launch.runtime).second && std::atexit([] { instance()->write(); }) != 0)
      throw BackendError("WEFT_PROFILE: cannot register a handler for the end of the process");
  }

 private:
  ProcessLog() : table_(create("txt")), trace_(create("json")) {}

  static std::ofstream create(const char* extension) {
    const std::filesystem::path folder = environment("WEFT_PROFILE");
    std::error_code ignored;
    std::filesystem::create_directories(folder, ignored);
    const std::filesystem::path path = folder / absl::StrCat("weft-", getpid(), ".", extension);
    std::ofstream file(path);
    if (!file) throw FileError("WEFT_PROFILE: cannot write " + path.string());
    return file;
  }

  void write() {
    if (!table_.is_open()) return;
    try {
      table_ << log_.table();
      trace_ << log_.chrome_trace();
    } catch (const Error& error) {
      table_ << "The device failed: " << error.what() << '\n';
    }
    table_.close();
    trace_.close();
  }

  LaunchLog log_;
  std::ofstream table_;
  std::ofstream trace_;
  std::mutex mutex_;
  std::set<const Runtime*> runtimes_;
};

}  // namespace

LaunchLog* LaunchLog::open(LaunchLog* log) { return std::exchange(own_log, log); }

bool LaunchLog::is_any_open() { return own_log != nullptr || ProcessLog::instance() != nullptr; }

void LaunchLog::record(const Launch& launch) {
  if (own_log != nullptr) own_log->add(launch);
  if (ProcessLog* log = ProcessLog::instance()) log->add(launch);
}

void LaunchLog::add(const Launch& launch) {
  const std::scoped_lock lock(mutex_);
  pending_.push_back(launch);
  if (pending_.size() >= kMaxPending) settle();
}

void LaunchLog::settle() {
  for (; !pending_.empty(); pending_.pop_front()) {
    const auto& [kernel, executable, shapes, runtime, queue, wait] = pending_.front();
    const Interval interval = wait();
    Profile::Row& row = rows_[{kernel.name, shapes, to_string(kernel.resources)}];
    row = {kernel.name, shapes, row.launches + 1, row.seconds + interval.seconds, kernel.resources};
    if (std::ranges::count(kernels_, executable, [](const auto& known) { return known.first; }) == 0)
      kernels_.emplace_back(executable, kernel.name);
    const size_t track = std::ranges::find(tracks_, Track{runtime, queue}) - tracks_.begin();
    if (track == tracks_.size()) tracks_.push_back({runtime, queue});
    if (events_.size() < kMaxEvents) events_.push_back({&row, track, interval});
  }
}

std::vector<Profile::Row> LaunchLog::rows() {
  const std::scoped_lock lock(mutex_);
  settle();
  std::vector<Profile::Row> rows;
  rows.reserve(rows_.size());
  for (const auto& [key, row] : rows_) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &Profile::Row::seconds);
  return rows;
}

std::string LaunchLog::table() {
  const std::vector<Profile::Row> all = rows();
  double total = 0;
  for (const Profile::Row& row : all) total += row.seconds;
  std::string text =
      absl::StrFormat("%10s %6s %8s %10s  kernel\n", "total ms", "share", "launches", "each us");
  for (const Profile::Row& row : all) {
    absl::StrAppendFormat(&text, "%10.3f %5.1f%% %8d %10.1f  %s %s (%s)\n", row.seconds * 1e3,
                          100 * row.seconds / total, row.launches,
                          row.seconds * 1e6 / static_cast<double>(row.launches), row.kernel, row.shapes,
                          to_string(row.resources));
  }
  const std::scoped_lock lock(mutex_);
  std::set<std::string> shown;
  for (const auto& [executable, name] : kernels_) {
    for (const Remark& remark : executable->remarks()) {
      const std::string line = absl::StrCat("remark on ", name, ": ", to_string(remark), "\n");
      if (shown.insert(line).second) text += line;
    }
  }
  return text;
}

// Kernels' names are identifiers, so nothing here needs escaping.
std::string LaunchLog::chrome_trace() {
  const std::scoped_lock lock(mutex_);
  settle();
  std::vector<std::string> entries;
  entries.reserve(tracks_.size() + events_.size());
  for (size_t i = 0; i < tracks_.size(); ++i) {
    entries.push_back(
        absl::StrFormat(R"({"ph": "M", "pid": %d, "tid": %d, "name": "thread_name", "args": {"name": "%s"}})",
                        getpid(), i, tracks_[i].runtime->info().id));
  }
  for (const auto& [row, track, interval] : events_) {
    entries.push_back(absl::StrFormat(
        R"({"ph": "X", "pid": %d, "tid": %d, "name": "%s", "ts": %.3f, "dur": %.3f, "args": {"shapes": "%s"}})",
        getpid(), track, row->kernel, interval.start * 1e6, interval.seconds * 1e6, row->shapes));
  }
  return absl::StrCat("{\"traceEvents\": [\n", absl::StrJoin(entries, ",\n"), "\n]}\n");
}

}  // namespace weft::jit
