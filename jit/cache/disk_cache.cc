#include "weft/jit/cache/disk_cache.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"

namespace weft::jit {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDigestLength = 32;
/// Far above any kernel's code.
constexpr int64_t kMaxEntryBytes = int64_t{256} << 20;
constexpr const char* kCodeSuffix = ".code";

std::mutex problem_mutex;
std::string last_problem;

void note_problem(std::string problem) {
  const std::scoped_lock lock(problem_mutex);
  last_problem = std::move(problem);
}

void note_failed_write(int error) {
  note_problem(absl::StrCat("cannot write to the cache in ", cache_folder().string(), ": ",
                            std::generic_category().message(error)));
}

std::string record_suffix() { return absl::StrCat(".record-", WEFT_VERSION); }

/// The files whose name is a digest and then a suffix for which `matches` holds.
std::vector<CacheFile> entries(const std::function<bool(const std::string&)>& matches) {
  std::vector<CacheFile> files;
  std::error_code ignored;
  for (const fs::directory_entry& file : fs::directory_iterator(cache_folder(), ignored)) {
    const std::string name = file.path().filename().string();
    const size_t digits = std::min(name.find_first_not_of("0123456789abcdef"), name.size());
    if (digits != kDigestLength || !matches(name.substr(digits)) || !file.is_regular_file(ignored)) continue;
    const uintmax_t bytes = file.file_size(ignored);
    if (!ignored) files.push_back({file.path(), static_cast<int64_t>(bytes), file.last_write_time(ignored)});
  }
  return files;
}

int64_t byte_limit() {
  const std::string text = environment("WEFT_CACHE_MIB");
  double mebibytes = 1024;
  if (!text.empty() && !(absl::SimpleAtod(text, &mebibytes) && mebibytes >= 0 && mebibytes <= 0x1p40)) {
    throw ValueError(absl::StrCat("WEFT_CACHE_MIB is '", text, "', needs a number from 0 up"));
  }
  return static_cast<int64_t>(mebibytes * (1 << 20));
}

/// Listing the folder is slow, so a process does it at its first write and then at each sixteenth of the
/// limit.
void make_room(int64_t written) {
  static std::atomic<int64_t> unchecked = std::numeric_limits<int64_t>::max() / 2;
  int64_t room = byte_limit();
  unchecked += written;
  if (unchecked < room / 16) return;
  unchecked = 0;
  std::vector<CacheFile> files = code_files();
  std::ranges::sort(files, std::greater(), &CacheFile::used);
  std::error_code ignored;
  for (const CacheFile& file : files) {
    room -= file.bytes;
    if (room < 0) fs::remove(file.path, ignored);
  }
}

/// Covers the name too, so that an entry copied over another is a miss.
std::string checksum(const fs::path& entry, const std::string& bytes) {
  return digest(entry.filename().string() + bytes);
}

/// An entry is its checksum and then its bytes.
std::optional<std::string> read_entry(const fs::path& entry) {
  // Without O_NONBLOCK, a named pipe in an entry's place would hang the process.
  const int file = open(entry.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return std::nullopt;
  // The bytes will run as code, so no other user may have had a hand in them.
  struct stat status{};
  const bool trusted = fstat(file, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid() &&
                       (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 && status.st_size <= kMaxEntryBytes;
  std::string content(trusted ? status.st_size : 0, '\0');
  const bool whole = read(file, content.data(), content.size()) == std::ssize(content);
  close(file);
  if (!whole || content.size() < kDigestLength) return std::nullopt;
  std::string bytes = content.substr(kDigestLength);
  if (!content.starts_with(checksum(entry, bytes))) return std::nullopt;
  return bytes;
}

void write_entry(const fs::path& entry, const std::string& bytes) {
  std::error_code error;
  std::error_code ignored;
  if (fs::create_directories(entry.parent_path(), error)) {
    fs::permissions(entry.parent_path(), fs::perms::owner_all, ignored);
  }
  if (error) return note_failed_write(error.value());
  std::string staging = entry.string() + ".XXXXXX";
  const int file = mkstemp(staging.data());
  if (file < 0) return note_failed_write(errno);
  const std::string content = checksum(entry, bytes) + bytes;
  // A short write sets no error, and means that the disk is full.
  errno = ENOSPC;
  const bool written = write(file, content.data(), content.size()) == std::ssize(content);
  // A rename is atomic, so a reader finds a whole entry or none. After a power cut the checksum
  // catches a torn one, which saves a sync here.
  if (close(file) != 0 || !written || std::rename(staging.c_str(), entry.c_str()) != 0) {
    note_failed_write(errno);
    fs::remove(staging, ignored);
  }
}

}  // namespace

fs::path cache_folder() {
  if (fs::path folder = environment("WEFT_CACHE_DIR"); !folder.empty()) return folder;
  if (const fs::path base = environment("XDG_CACHE_HOME"); base.is_absolute()) return base / "weft";
  const fs::path home = environment("HOME");
  return home.empty() ? home : home / ".cache" / "weft";
}

std::string release() { return WEFT_VERSION; }

std::string digest(const std::string& bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string load_or_build(std::string_view key, const std::function<std::string()>& build) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return build();
  const fs::path entry =
      folder / digest(absl::StrCat(WEFT_VERSION, "\n", std::string(key))).append(kCodeSuffix);
  if (std::optional<std::string> bytes = read_entry(entry)) {
    std::error_code ignored;
    fs::last_write_time(entry, fs::file_time_type::clock::now(), ignored);
    return *std::move(bytes);
  }
  std::string bytes = build();
  write_entry(entry, bytes);
  make_room(std::ssize(bytes));
  return bytes;
}

void store_record(const std::string& key, const std::string& bytes) {
  const fs::path folder = cache_folder();
  if (folder.empty()) return note_problem("there is no cache folder, since HOME is not set");
  write_entry(folder / (digest(key) + record_suffix()), bytes);
}

std::vector<std::string> load_records() {
  std::vector<std::string> records;
  for (const CacheFile& file : entries([](const std::string& suffix) { return suffix == record_suffix(); })) {
    if (std::optional<std::string> bytes = read_entry(file.path)) records.push_back(*std::move(bytes));
  }
  return records;
}

std::vector<CacheFile> code_files() {
  return entries([](const std::string& suffix) { return suffix.starts_with(kCodeSuffix); });
}

void remove_entries() {
  const auto is_ours = [](const std::string& suffix) {
    return suffix.starts_with(kCodeSuffix) || suffix.starts_with(".record-");
  };
  for (const CacheFile& file : entries(is_ours)) {
    std::error_code error;
    fs::remove(file.path, error);
    if (error) throw FileError(absl::StrCat("cannot remove ", file.path.string(), ": ", error.message()));
  }
}

std::string write_problem() {
  const std::scoped_lock lock(problem_mutex);
  return std::exchange(last_problem, {});
}

}  // namespace weft::jit
