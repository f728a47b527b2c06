#include "weft/jit/cache/disk_cache.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>
#include <system_error>

namespace weft::jit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;

fs::path environment_path(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// Empty if the environment names none.
fs::path cache_folder() {
  if (fs::path folder = environment_path("WEFT_CACHE_DIR"); !folder.empty()) return folder;
  if (const fs::path base = environment_path("XDG_CACHE_HOME"); base.is_absolute()) return base / "weft";
  const fs::path home = environment_path("HOME");
  return home.empty() ? home : home / ".cache" / "weft";
}

/// Covers the name too, so that an entry copied over another is a miss.
std::string checksum(const fs::path& entry, const std::string& bytes) {
  return digest(entry.filename().string() + bytes);
}

/// An entry is its checksum and then its bytes.
std::optional<std::string> read_entry(const fs::path& entry) {
  // The bytes will run as code, so they must be this user's own.
  struct stat status{};
  if (stat(entry.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
    return std::nullopt;
  }
  std::ostringstream stream;
  stream << std::ifstream(entry, std::ios::binary).rdbuf();
  const std::string content = stream.str();
  if (content.size() < kDigestLength) return std::nullopt;
  std::string bytes = content.substr(kDigestLength);
  if (!content.starts_with(checksum(entry, bytes))) return std::nullopt;
  return bytes;
}

void write_entry(const fs::path& entry, const std::string& bytes) {
  std::error_code ignored;
  if (fs::create_directories(entry.parent_path(), ignored)) {
    fs::permissions(entry.parent_path(), fs::perms::owner_all, ignored);
  }
  std::string staging = entry.string() + ".XXXXXX";
  const int file = mkstemp(staging.data());
  if (file < 0) return;
  const std::string content = checksum(entry, bytes) + bytes;
  const bool written = write(file, content.data(), content.size()) == std::ssize(content);
  // A rename is atomic, so a reader finds a whole entry or none. After a power cut the checksum
  // catches a torn one, which saves a sync here.
  if (close(file) != 0 || !written || std::rename(staging.c_str(), entry.c_str()) != 0) {
    fs::remove(staging, ignored);
  }
}

}  // namespace

std::string digest(const std::string& bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string load_or_build(std::string_view key, const std::function<std::string()>& build) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return build();
  const fs::path entry = folder / digest(absl::StrCat(WEFT_VERSION, "\n", std::string(key)));
  if (std::optional<std::string> bytes = read_entry(entry)) return *std::move(bytes);
  std::string bytes = build();
  write_entry(entry, bytes);
  return bytes;
}

}  // namespace weft::jit
