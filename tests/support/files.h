#pragma once

#include <filesystem>

namespace weft::test {

/// A file or folder of tests/data. That is looked for in $WEFT_TEST_DATA, then under the working
/// directory, then in the source tree that was built. Throws if the path is in none of them.
std::filesystem::path test_data(const std::filesystem::path& relative);

/// A new, empty folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& relative) const { return path_ / relative; }

 private:
  std::filesystem::path path_;
};

}  // namespace weft::test
