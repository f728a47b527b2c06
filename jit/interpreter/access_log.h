#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "weft/dsl/ir.h"
#include "weft/jit/audit.h"

namespace weft::jit {

/// One launch's accesses, for an Audit.
class AccessLog {
 public:
  explicit AccessLog(const ir::Kernel& kernel) : kernel_(&kernel) {}

  /// `element` is null if it lies outside the view.
  void add(const ir::Op& op, int64_t instance, const void* element);
  void report_to(Audit& audit) const;

 private:
  struct Write {
    int64_t instance;
    bool atomic;
  };

  const ir::Kernel* kernel_;
  std::unordered_map<const void*, Write> writes_;
  std::map<std::pair<const ir::Op*, Audit::Kind>, int64_t> counts_;
};

}  // namespace weft::jit
