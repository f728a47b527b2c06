#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace weft {

/// While it lives, times each kernel that this thread launches, on the device and without waiting for it.
class Profile {
 public:
  struct Row {
    std::string kernel;
    /// Those of its tensors.
    std::string shapes;
    int64_t launches = 0;
    double seconds = 0;
  };

  Profile();
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  /// Waits for the launches so far. One row for each kernel and set of shapes, the longest first.
  [[nodiscard]] std::vector<Row> rows() const;

  /// For `launch`: this thread's innermost profile, or null.
  static Profile* current();
  void add(std::string kernel, std::string shapes, std::function<double()> seconds);

 private:
  struct Launch {
    std::string kernel;
    std::string shapes;
    std::function<double()> seconds;
  };

  std::vector<Launch> launches_;
  Profile* outer_;
};

}  // namespace weft
