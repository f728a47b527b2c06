#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "weft/jit/runtime/profile.h"
#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// The timed launches behind a Profile, and behind $WEFT_PROFILE. Threads may share one.
class LaunchLog {
 public:
  struct Launch {
    KernelInfo kernel;
    const Executable* executable;
    std::string shapes;
    const Runtime* runtime;
    const Queue* queue;
    std::function<Interval()> interval;
  };

  /// Makes `log`, or none, this thread's own, and returns the one before.
  static LaunchLog* open(LaunchLog* log);
  /// Whether this thread or the process has one. Throws FileError if $WEFT_PROFILE cannot be written.
  static bool is_any_open();
  /// Adds to both.
  static void record(const Launch& launch);

  void add(const Launch& launch);
  std::vector<Profile::Row> rows();
  std::string table();
  std::string chrome_trace();

 private:
  struct Track {
    const Runtime* runtime;
    const Queue* queue;
    bool operator==(const Track&) const = default;
  };
  struct Event {
    const Profile::Row* row;
    size_t track;
    Interval interval;
  };

  /// Waits for the pending launches, and counts them.
  void settle();

  std::mutex mutex_;
  std::deque<Launch> pending_;
  /// By kernel, shapes and resources.
  std::map<std::tuple<std::string, std::string, std::string>, Profile::Row> rows_;
  /// With their names, in the order of their first launches.
  std::vector<std::pair<const Executable*, std::string>> kernels_;
  std::vector<Track> tracks_;
  std::vector<Event> events_;
};

}  // namespace weft::jit
