#include "weft/jit/tune/results.h"

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/tune/result_table.h"
#include "weft/jit/tune/result_text.h"

namespace weft::tune {

std::vector<Result> results() { return ResultTable::instance().all(); }

std::string export_results() { return to_text(results()); }

size_t import_results(std::string_view text, const std::string& origin) {
  const std::vector<Result> found = from_text(text, origin);
  for (const Result& result : found) ResultTable::instance().store(result);
  return found.size();
}

void adopt_results(std::string_view text) {
  ResultTable::instance().adopt(from_text(text, "the adopted tuning results"));
}

CacheSummary cache_summary() {
  CacheSummary summary{.folder = jit::cache_folder().string()};
  for (const jit::CacheFile& file : jit::code_files()) {
    ++summary.compiled_kernels;
    summary.bytes += file.bytes;
  }
  return summary;
}

std::string cache_problem() { return jit::write_problem(); }

void clear_cache() {
  ResultTable::instance().clear();
  jit::remove_entries();
}

}  // namespace weft::tune
