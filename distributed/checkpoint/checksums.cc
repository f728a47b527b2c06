#include "weft/distributed/checkpoint/checksums.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>
#include <xxhash.h>

#include <fstream>
#include <memory>
#include <vector>

namespace weft::distributed {

std::string checksum(const nn::Path& file) {
  // Read, not mapped: a large file would count as the process's memory, and a disk's fault would be a signal.
  std::ifstream stream(file, std::ios::binary);
  if (!stream) nn::throw_file_error("read", file);
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  XXH3_128bits_reset(state.get());
  std::vector<char> block(size_t{1} << 18);
  while (stream) {
    stream.read(block.data(), std::ssize(block));
    XXH3_128bits_update(state.get(), block.data(), stream.gcount());
  }
  if (stream.bad()) nn::throw_file_error("read", file);
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string checksum_line(const nn::Path& file) { return checksum_line(checksum(file), file.filename()); }

std::string checksum_line(const std::string& checksum, const std::string& name) {
  return checksum + "  " + name + "\n";
}

std::map<std::string, std::string> read_checksums(const nn::Path& folder) {
  std::map<std::string, std::string> listed;
  const std::string text = nn::read_text(folder / kChecksumsFile);
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(line, ' ', absl::SkipEmpty());
    listed[parts.second] = parts.first;
  }
  return listed;
}

}  // namespace weft::distributed
