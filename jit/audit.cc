#include "weft/jit/audit.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <utility>

namespace weft {
namespace {

thread_local Audit* innermost_audit = nullptr;

}  // namespace

Audit::Audit() : outer_(std::exchange(innermost_audit, this)) {}
Audit::~Audit() { innermost_audit = outer_; }
Audit* Audit::current() { return innermost_audit; }

void Audit::add(const Finding& finding) {
  if (outer_ != nullptr) outer_->add(finding);
  const auto known = std::ranges::find_if(findings_, [&](const Finding& other) {
    return other.kind == finding.kind && other.kernel == finding.kernel && other.place == finding.place;
  });
  if (known == findings_.end()) {
    findings_.push_back(finding);
  } else {
    known->elements += finding.elements;
  }
}

std::string to_string(const Audit::Finding& finding) {
  constexpr std::array kWhat{"lie outside the view", "are also written by another instance",
                             "of an Out are written twice",
                             "lose precision in an assignment to a variable of a narrower dtype",
                             "are copies that an assignment broadcast to keep the variable's shape"};
  return absl::StrCat(finding.place, ": ", finding.kernel, ": ", finding.elements, " elements ",
                      kWhat.at(static_cast<size_t>(finding.kind)));
}

}  // namespace weft
