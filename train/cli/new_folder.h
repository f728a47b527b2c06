#pragma once

#include <functional>

#include "weft/nn/io/files.h"

namespace weft::train {

/// Has `write` fill the folder that `--out` names. It appears whole or not at all, and never in place of
/// something that has content.
void write_new_folder(const nn::Path& name, const std::function<void(const nn::Path&)>& write);

}  // namespace weft::train
