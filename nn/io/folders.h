// Folders that appear and disappear whole. Every failure is a FileError.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "weft/nn/io/files.h"

namespace weft::nn {

/// Whether Weft wrote the entry of this name in a folder. No other is ever deleted.
using IsOwnEntry = std::function<bool(const std::string& name)>;

/// The names of a folder's entries. There are none if it does not exist.
std::set<std::string> entry_names(const Path& folder);

/// Where to fill a folder that `publish_folder` will move to `path`. Its name ends in ".weft.partial".
Path staging_path(const Path& path);

/// Makes an empty folder at `staging_path(path)`, in place of any that a killed process left.
void stage_folder(const Path& path);

/// Moves the staged folder, whose files are on disk, to `path`, in place of any that is there. When this
/// returns, a power cut no longer undoes it. Others' entries of the old folder move into the new one, or
/// where that has their names, stay beside it in "<path>.kept-N".
void publish_folder(const Path& path, const IsOwnEntry& is_own);

/// Removes its own entries, and the folder if it has no others. It need not exist. If this is cut short, no
/// part of them is left under its name.
void remove_folder(const Path& path, const IsOwnEntry& is_own);

}  // namespace weft::nn
