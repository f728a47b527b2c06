#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace weft {

namespace jit {
class AuditLog;
}

/// While it lives, watches the memory accesses and assignments of this thread's launches on
/// `Device::interpreter()`.
class Audit {
 public:
  enum class Kind : uint8_t {
    /// Elements outside the view. That is allowed, and usual at a ragged edge, but may be a wrong index.
    outside,
    /// An element that two instances write, unless both do so atomically, or a release and an acquire lie
    /// between. The result is not defined.
    shared_write,
    /// An element of an `Out` that one instance writes twice, unless atomically. Which write wins is not
    /// defined.
    repeated_write,
    /// Elements that an assignment changed, by converting them to the variable's dtype. Call `to` where this
    /// is meant.
    lossy_assignment,
    /// Elements of a variable that an assignment filled by broadcasting a smaller tile, such as a reduction's
    /// result. Call `broadcast` where this is meant.
    broadcast_assignment,
  };

  struct Finding {
    Kind kind;
    std::string kernel;
    /// The author's file and line.
    std::string place;
    int64_t elements = 0;
  };

  Audit();
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;
  ~Audit();

  /// One for each kind and place, in the order in which they were first seen. Audits may be nested.
  [[nodiscard]] const std::vector<Finding>& findings() const { return findings_; }

 private:
  friend class jit::AuditLog;

  /// This thread's innermost audit, or null.
  static Audit* current();
  void add(const Finding& finding);

  std::vector<Finding> findings_;
  Audit* outer_;
};

/// As in "scatter.cc:12: scatter: 3 elements are also written by another instance".
std::string to_string(const Audit::Finding& finding);

}  // namespace weft
