// Folders that appear and disappear whole. Every failure is a FileError.
#pragma once

#include "weft/nn/io/files.h"

namespace weft::nn {

/// Where to fill a folder that `publish_folder` will move to `path`. Its name ends in ".partial".
Path staging_path(const Path& path);

/// Makes an empty folder at `staging_path(path)`, in place of any that a killed process left.
void stage_folder(const Path& path);

/// Moves the staged folder, whose files are on disk, to `path`, in place of any that is there. When this
/// returns, a power cut no longer undoes it.
void publish_folder(const Path& path);

/// With its contents. It need not exist. If this is cut short, no part of it is left under its name.
void remove_folder(const Path& path);

}  // namespace weft::nn
