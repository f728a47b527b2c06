#include "weft/jit/cache/dump.h"

#include <fstream>
#include <system_error>

#include "weft/dsl/error.h"
#include "weft/dsl/printer.h"
#include "weft/jit/cache/disk_cache.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit {

Dump::Dump(const ir::Kernel& traced) {
  const std::filesystem::path folder = environment("WEFT_DUMP_DIR");
  if (!folder.empty()) stem_ = folder / (traced.name + "-" + digest(ir::to_string(traced)).substr(0, 8));
}

void Dump::write(const std::string& extension, const std::string& text) const {
  if (!wanted()) return;
  std::error_code ignored;
  std::filesystem::create_directories(stem_.parent_path(), ignored);
  const std::string path = stem_.string() + "." + extension;
  std::ofstream file(path, std::ios::binary);
  if (!(file << text).flush()) throw FileError("WEFT_DUMP_DIR: cannot write " + path);
}

}  // namespace weft::jit
