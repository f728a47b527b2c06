#pragma once

#include <set>
#include <string>

#include "weft/nn/io/path.h"

namespace weft::distributed {

/// Makes the new folder `to` a checkpoint of the frozen parameters of another, by hard links to its files,
/// and gives their names. If those links cannot be made, there are no names and no folder. One rank calls it.
std::set<std::string> link_frozen_parameters(const nn::Path& checkpoint, const nn::Path& to);

}  // namespace weft::distributed
