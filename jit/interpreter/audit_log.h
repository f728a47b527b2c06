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
  /// Writes that one instance has released are ordered before those of a later one that has acquired. Which
  /// element the two updated is not compared.
  void acquire(int64_t instance) { acquirer_ = instance; }
  void release(int64_t instance) { releases_[instance] = ++clock_; }
  void report() const;

 private:
  struct Write {
    int64_t instance;
    bool atomic;
    int64_t time;
  };

  [[nodiscard]] bool is_handed_over(const Write& earlier, int64_t instance) const;

  const ir::Kernel* kernel_;
  Audit* audit_ = Audit::current();
  std::unordered_map<const void*, Write> writes_;
  std::map<std::pair<const ir::Op*, Audit::Kind>, int64_t> counts_;
  /// It counts releases, and each instance's last is noted.
  int64_t clock_ = 0;
  std::unordered_map<int64_t, int64_t> releases_;
  int64_t acquirer_ = -1;
};

}  // namespace weft::jit
