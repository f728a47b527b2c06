#include "weft/train/cli/new_folder.h"

#include <filesystem>
#include <system_error>

#include "weft/dsl/error.h"
#include "weft/nn/io/folders.h"

namespace weft::train {

namespace fs = std::filesystem;

void write_new_folder(const nn::Path& name, const std::function<void(const nn::Path&)>& write) {
  std::error_code error;
  nn::Path path = fs::weakly_canonical(name, error);
  if (error) throw FileError("cannot write " + name.string() + ": " + error.message());
  if (!path.has_filename()) path = path.parent_path();
  if (fs::exists(path, error) && !(fs::is_directory(path, error) && fs::is_empty(path, error)))
    throw FileError(name.string() + " exists and is not an empty folder: choose another --out");
  nn::stage_folder(path);
  try {
    write(nn::staging_path(path));
  } catch (...) {
    fs::remove_all(nn::staging_path(path), error);
    throw;
  }
  nn::publish_folder(path);
}

}  // namespace weft::train
