#include "weft/jit/interpreter/audit_log.h"

namespace weft::jit {

using Kind = Audit::Kind;

void AuditLog::add(const ir::Op& op, int64_t instance, const void* element) {
  if (element == nullptr) ++counts_[{&op, Kind::outside}];
  if (element == nullptr || op.kind == ir::OpKind::load) return;

  const bool atomic = op.kind == ir::OpKind::atomic;
  const auto [entry, is_first] = writes_.try_emplace(element, Write{instance, atomic, clock_});
  Write& earlier = entry->second;
  if (is_first || (atomic && earlier.atomic)) return;
  if (kernel_->parameter(op).kind == ir::Parameter::Kind::in_out &&
      (earlier.instance == instance || is_handed_over(earlier, instance))) {
    earlier = {instance, atomic && earlier.instance != instance, clock_};
    return;
  }
  ++counts_[{&op, earlier.instance != instance ? Kind::shared_write : Kind::repeated_write}];
  earlier.atomic = false;
}

bool AuditLog::is_handed_over(const Write& earlier, int64_t instance) const {
  const auto release = releases_.find(earlier.instance);
  return acquirer_ == instance && release != releases_.end() && release->second > earlier.time;
}

void AuditLog::add_assigned(const ir::Op& op, int64_t elements) {
  if (elements > 0)
    counts_[{&op, op.kind == ir::OpKind::cast ? Kind::lossy_assignment : Kind::broadcast_assignment}] +=
        elements;
}

void AuditLog::report() const {
  ir::walk(kernel_->body, [&](const ir::Op& op) {
    for (auto count = counts_.lower_bound({&op, Kind{}}); count != counts_.end() && count->first.first == &op;
         ++count) {
      audit_->add({count->first.second, kernel_->name, place_of(op), count->second});
    }
  });
}

}  // namespace weft::jit
