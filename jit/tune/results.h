// The winners that tuning found, and the cache folder that keeps them beside compiled code.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::tune {

struct Result {
  /// As in "NVIDIA H100 (sm_90a, 132)": the name, the target and the processors.
  std::string device;
  /// The problem, as in a Report.
  std::string key;
  /// The winner, as its `to_string` gives it.
  std::string configuration;

  bool operator==(const Result&) const = default;
};

/// A process reads the folder once, so another's tuning never changes its choices midway.
std::vector<Result> results();

/// All results as text. It holds configurations and no code, so it serves later releases too.
std::string export_results();
/// Stores what `export_results` gave, all or nothing, and returns how many. A ValueError names `origin` and
/// the line. If the folder cannot be written, they serve this process alone, and `cache_problem` says why.
size_t import_results(std::string_view text, const std::string& origin = "the tuning results");
/// Makes what `export_results` gave this process's only results, and ends its exploring. The folder stays as
/// it is. Ranks that all adopt one rank's text choose alike, whatever their own folders hold.
void adopt_results(std::string_view text);

struct CacheSummary {
  /// Empty if the environment names none.
  std::string folder;
  int64_t compiled_kernels = 0;
  int64_t bytes = 0;
};
CacheSummary cache_summary();

/// Why this process could not write to the folder since the last call, or "".
std::string cache_problem();

/// Removes all compiled code and results from the folder, and forgets the results. Other files stay.
void clear_cache();

}  // namespace weft::tune
