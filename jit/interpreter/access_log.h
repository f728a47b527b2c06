#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "weft/dsl/ir.h"
#include "weft/jit/audit.h"

namespace weft::jit {

/// One launch's accesses, for this thread's Audit.
class AccessLog {
 public:
  explicit AccessLog(const ir::Kernel& kernel) : kernel_(&kernel) {}

  /// Whether there is an audit. If not, add nothing.
  [[nodiscard]] bool wanted() const { return audit_ != nullptr; }
  /// `element` is null if it lies outside the view.
  void add(const ir::Op& op, int64_t instance, const void* element);
  void report() const;

 private:
  struct Write {
    int64_t instance;
    bool atomic;
  };

  const ir::Kernel* kernel_;
  Audit* audit_ = Audit::current();
  std::unordered_map<const void*, Write> writes_;
  std::map<std::pair<const ir::Op*, Audit::Kind>, int64_t> counts_;
};

}  // namespace weft::jit
