#pragma once

#include <filesystem>

namespace weft::nn {

using Path = std::filesystem::path;

}  // namespace weft::nn
