#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/jit/runtime/kernel_info.h"

namespace weft {

namespace jit {
class LaunchLog;
}

/// While it lives, times each kernel that this thread launches, on the device. Its functions wait for the
/// launches so far. Of nested profiles, only the innermost sees a launch. $WEFT_PROFILE names a folder for
/// the table and the trace of a whole process.
class Profile {
 public:
  struct Row {
    std::string kernel;
    /// The shapes of its tensors.
    std::string shapes;
    int64_t launches = 0;
    double seconds = 0;
    KernelResources resources;
  };

  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// One row for each kernel and set of shapes, the longest first.
  [[nodiscard]] std::vector<Row> rows() const;
  /// The rows as text, and then the compiler's remarks on their kernels.
  [[nodiscard]] std::string table() const;
  /// JSON for chrome://tracing and Perfetto, with a track for each stream. It holds the first 500,000
  /// launches.
  [[nodiscard]] std::string chrome_trace() const;

 private:
  std::unique_ptr<jit::LaunchLog> log_;
  jit::LaunchLog* outer_;
};

}  // namespace weft
