#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/jit/tune/results.h"

namespace weft::tune {

/// The winners that this process knows. Threads may share it.
class ResultTable {
 public:
  /// Reads the cache folder at the first call, and never again.
  static ResultTable& instance();

  [[nodiscard]] std::vector<Result> all() const;
  [[nodiscard]] std::optional<std::string> find(const std::string& device, const std::string& key) const;
  /// Whether any device has a result for an operator of this name.
  [[nodiscard]] bool has_any(const std::string& name) const;
  [[nodiscard]] bool is_adopted() const { return adopted_; }

  /// Here and in the folder.
  void store(const Result& result);
  /// Replaces all results, and leaves the folder alone.
  void adopt(const std::vector<Result>& results);
  /// Here alone.
  void clear();

 private:
  ResultTable();
  void add(const Result& result) { configurations_[{result.key, result.device}] = result.configuration; }

  mutable std::mutex mutex_;
  /// By key, and then device.
  std::map<std::pair<std::string, std::string>, std::string> configurations_;
  std::atomic<bool> adopted_ = false;
};

}  // namespace weft::tune
