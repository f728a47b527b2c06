#include "weft/tests/support/files.h"

#include <cerrno>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <system_error>

namespace weft::test {

namespace fs = std::filesystem;

fs::path test_data(const fs::path& relative) {
  const char* named = std::getenv("WEFT_TEST_DATA");  // NOLINT(concurrency-mt-unsafe)
  for (const char* root : {named, "tests/data", WEFT_SOURCE_TEST_DATA}) {
    if (root != nullptr && fs::exists(root / relative)) return fs::absolute(root / relative);
  }
  throw std::runtime_error("tests/data/" + relative.string() +
                           " was not found: run from the repository's root, or set WEFT_TEST_DATA");
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "weft-test-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

}  // namespace weft::test
