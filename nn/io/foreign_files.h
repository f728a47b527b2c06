#pragma once

#include <string_view>

#include "weft/nn/io/files.h"

namespace weft::nn {

/// If a file that begins with `start` is of a well-known kind that Weft does not read, such as Parquet, a
/// pickle or a Git LFS pointer, throws a FileError that names the kind and says what to do.
void refuse_foreign_file(std::string_view start, const Path& path);

}  // namespace weft::nn
