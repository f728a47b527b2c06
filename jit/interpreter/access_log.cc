#include "weft/jit/interpreter/access_log.h"

#include <absl/strings/str_cat.h>

namespace weft::jit {

using Kind = Audit::Kind;

void AccessLog::add(const ir::Op& op, int64_t instance, const void* element) {
  if (element == nullptr) ++counts_[{&op, Kind::outside}];
  if (element == nullptr || op.kind == ir::OpKind::load) return;

  const bool atomic = op.kind == ir::OpKind::atomic;
  const auto [entry, is_first] = writes_.try_emplace(element, Write{instance, atomic});
  Write& earlier = entry->second;
  if (is_first || (atomic && earlier.atomic)) return;
  if (earlier.instance != instance) {
    ++counts_[{&op, Kind::shared_write}];
  } else if (kernel_->parameter(op).kind == ir::Parameter::Kind::out) {
    ++counts_[{&op, Kind::repeated_write}];
  }
  earlier.atomic = false;
}

void AccessLog::report() const {
  ir::walk(kernel_->body, [&](const ir::Op& op) {
    for (const Kind kind : {Kind::outside, Kind::shared_write, Kind::repeated_write}) {
      const auto count = counts_.find({&op, kind});
      if (count == counts_.end()) continue;
      audit_->add({kind, kernel_->name, absl::StrCat(op.location.file_name(), ":", op.location.line()),
                   count->second});
    }
  });
}

}  // namespace weft::jit
