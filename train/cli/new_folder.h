#pragma once

#include <functional>

#include "weft/nn/io/files.h"

namespace weft::train {

/// Has `write` fill the folder that `--out` names. It appears whole or not at all, and never in place of
/// something that has content. An empty folder that exists, which may be a mount point, is filled where it
/// is.
void write_new_folder(const nn::Path& name, const std::function<void(const nn::Path&)>& write);

}  // namespace weft::train
