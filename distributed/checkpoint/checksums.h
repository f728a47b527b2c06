// A checkpoint's list of checksums, in the form that `xxhsum -c` reads.
#pragma once

#include <map>
#include <string>

#include "weft/nn/io/files.h"

namespace weft::distributed {

constexpr const char* kChecksumsFile = "checksums.txt";

/// A file's XXH128, as 32 hexadecimal digits.
std::string checksum(const nn::Path& file);

/// Its line of the list.
std::string checksum_line(const nn::Path& file);
std::string checksum_line(const std::string& checksum, const std::string& name);

/// The list in `folder`, from each file's name to its checksum.
std::map<std::string, std::string> read_checksums(const nn::Path& folder);

}  // namespace weft::distributed
