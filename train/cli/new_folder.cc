#include "weft/train/cli/new_folder.h"

#include <cstdio>
#include <filesystem>
#include <set>
#include <string>
#include <system_error>

#include "weft/dsl/error.h"
#include "weft/nn/io/folders.h"
#include "weft/nn/io/partial_path.h"
#include "weft/train/cli/interrupt_cleanup.h"

namespace weft::train {

namespace {

namespace fs = std::filesystem;

/// Inside a folder that exists, which is then on the right file system.
constexpr const char* kContents = "contents";

bool counts_as_empty(const nn::Path& folder) {
  std::set<std::string> names = nn::entry_names(folder);
  // A new file system has the first, and a killed process leaves the second.
  names.erase("lost+found");
  names.erase(nn::staging_path(kContents));
  return names.empty();
}

/// Readers look for a config first, so that comes last.
void move_contents(const nn::Path& from, const nn::Path& to) {
  const std::set<std::string> names = nn::entry_names(from);
  for (const bool configs : {false, true}) {
    for (const std::string& name : names) {
      if ((name == "config.json" || name == "adapter_config.json") != configs) continue;
      if (std::rename((from / name).c_str(), (to / name).c_str()) != 0)
        nn::throw_file_error("write", to / name);
    }
  }
}

}  // namespace

void write_new_folder(const nn::Path& name, const std::function<void(const nn::Path&)>& write) {
  std::error_code error;
  nn::Path path = fs::weakly_canonical(name, error);
  if (error) throw FileError("cannot write " + name.string() + ": " + error.message());
  if (!path.has_filename()) path = path.parent_path();
  const bool exists = fs::exists(path, error);
  if (exists && !(fs::is_directory(path, error) && counts_as_empty(path)))
    throw FileError(name.string() + " exists and is not an empty folder: choose another --out");

  const InterruptCleanup cleanup;
  const nn::Path staged = exists ? path / kContents : path;
  const nn::PartialPath staging(nn::staging_path(staged),
                                [&](const nn::Path& /*staging*/) { nn::stage_folder(staged); });
  write(staging.path());
  nn::PartialPath::without_interruption([&] {
    if (exists) return move_contents(staging.path(), path);
    nn::publish_folder(path, [](const std::string& /*name*/) { return false; });
  });
}

}  // namespace weft::train
