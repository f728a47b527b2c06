#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::jit {

/// Weft's own version, as in "0.2.0".
std::string release();

/// A 128-bit hash in hexadecimal, the same in every process.
std::string digest(const std::string& bytes);

/// The bytes stored on disk under `key`, or else those that `build` gives, which are then stored.
/// The key holds all that the bytes depend on but Weft's own version, which is added here. Key on
/// generated code rather than on IR, so that a changed compiler never meets its former output.
///
/// Processes may share the folder. A damaged or foreign entry is a miss, and a cache that cannot be
/// written only costs time. Beyond $WEFT_CACHE_MIB (1024), the entries used longest ago are removed.
std::string load_or_build(std::string_view key, const std::function<std::string()>& build);

/// Small entries that are read all together, and never removed for room. Each version of Weft has its own.
void store_record(const std::string& key, const std::string& bytes);
std::vector<std::string> load_records();

/// $WEFT_CACHE_DIR, else $XDG_CACHE_HOME/weft, else ~/.cache/weft; empty if there is no home either.
std::filesystem::path cache_folder();

struct CacheFile {
  std::filesystem::path path;
  int64_t bytes = 0;
  std::filesystem::file_time_type used;
};
/// What `load_or_build` has stored.
std::vector<CacheFile> code_files();

/// Removes those and the records, and no other file. Throws FileError.
void remove_entries();

/// Why a write to the folder failed since the last call, or "".
std::string write_problem();

}  // namespace weft::jit
