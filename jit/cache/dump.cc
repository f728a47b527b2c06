#include "weft/jit/cache/dump.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "weft/dsl/error.h"

namespace weft::jit {

void dump(const std::string& name, const std::string& text) {
  const char* folder = std::getenv("WEFT_DUMP_DIR");
  if (folder == nullptr || *folder == 0) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  const std::filesystem::path path = std::filesystem::path(folder) / name;
  std::ofstream file(path, std::ios::binary);
  if (!(file << text).flush()) throw FileError("WEFT_DUMP_DIR: cannot write " + path.string());
}

}  // namespace weft::jit
