#pragma once

#include <filesystem>
#include <string>

namespace weft::test {

/// A file as it is stored.
std::string bytes_of(const std::filesystem::path& path);

std::string repeated(const std::string& part, int times);

std::string gzip(const std::string& text);
std::string zstd(const std::string& text);

}  // namespace weft::test
