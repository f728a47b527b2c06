#pragma once

#include <cstdint>
#include <map>
#include <unordered_map>
#include <utility>

#include "weft/dsl/ir.h"
#include "weft/jit/audit.h"

namespace weft::jit {

/// One launch's accesses and assignments, for this thread's Audit.
class AuditLog {
 public:
  explicit AuditLog(const ir::Kernel& kernel) : kernel_(&kernel) {}

  /// Whether there is an audit. If not, add nothing.
  [[nodiscard]] bool wanted() const { return audit_ != nullptr; }
  /// `element` is null if it lies outside the view.
  void add(const ir::Op& op, int64_t instance, const void* element);
  /// For an implicit cast or broadcast, the elements that it changed or made.
  void add_assigned(const ir::Op& op, int64_t elements);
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
