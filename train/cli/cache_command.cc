// `weft cache`.
#include <absl/strings/str_format.h>

#include <ostream>

#include "weft/dsl/error.h"
#include "weft/jit/tune/results.h"
#include "weft/train/cli/cache_problem.h"
#include "weft/train/cli/commands.h"

namespace weft::train {

void run(const CacheArguments& arguments, const Console& console) {
  const auto& [action, file] = arguments;
  if (action == "export") {
    if (file.empty()) {
      console.results << tune::export_results();
    } else {
      nn::write_text(file, tune::export_results());
    }
  } else if (action == "import") {
    if (file.empty()) throw ValueError("cache import needs a FILE that `weft cache export` wrote");
    const size_t count = tune::import_results(nn::read_text(file), file);
    require_stored();
    console.notes << "Imported " << count << " tuning results\n";
  } else if (!file.empty()) {
    throw ValueError("cache " + action + " takes no file, and got " + file);
  } else if (action == "clear") {
    tune::clear_cache();
  } else {
    const tune::CacheSummary summary = tune::cache_summary();
    const std::vector<tune::Result> results = tune::results();
    console.results << absl::StrFormat("%s: %d compiled kernels (%.1f MiB), %d tuning results\n",
                                       summary.folder, summary.compiled_kernels,
                                       static_cast<double>(summary.bytes) / (1 << 20), results.size());
    for (const auto& [device, key, configuration] : results)
      console.results << device << ": " << key << ": " << configuration << '\n';
  }
}

}  // namespace weft::train
