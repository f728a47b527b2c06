#include "weft/jit/tune/result_table.h"

#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/tune/result_text.h"

namespace weft::tune {

ResultTable& ResultTable::instance() {
  static ResultTable table;
  return table;
}

ResultTable::ResultTable() {
  for (const std::string& line : jit::load_records()) {
    if (const std::optional<Result> result = from_line(line)) add(*result);
  }
}

std::vector<Result> ResultTable::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Result> results;
  results.reserve(configurations_.size());
  for (const auto& [problem, configuration] : configurations_)
    results.push_back({problem.second, problem.first, configuration});
  return results;
}

std::optional<std::string> ResultTable::find(const std::string& device, const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = configurations_.find({key, device});
  return found == configurations_.end() ? std::nullopt : std::optional(found->second);
}

bool ResultTable::has_any(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  if (configurations_.empty()) return false;
  const std::string prefix = name + " ";
  const auto next = configurations_.lower_bound({prefix, ""});
  return next != configurations_.end() && next->first.first.starts_with(prefix);
}

void ResultTable::store(const Result& result) {
  const std::scoped_lock lock(mutex_);
  add(result);
  jit::store_record(to_line({result.device, result.key}), to_line(result));
}

void ResultTable::adopt(const std::vector<Result>& results) {
  const std::scoped_lock lock(mutex_);
  configurations_.clear();
  for (const Result& result : results) add(result);
  adopted_ = true;
}

void ResultTable::clear() {
  const std::scoped_lock lock(mutex_);
  configurations_.clear();
  adopted_ = false;
}

}  // namespace weft::tune
