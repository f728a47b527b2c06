// Touching a page of a mapping that its file no longer has raises SIGBUS, and a signal handler cannot throw.
// So the handler puts zeros in the place of the whole mapping and marks it as lost. The read runs to its end
// on those, and `read_mapped` then throws. Any other SIGBUS goes to the handler that the program had before.
#include "weft/nn/io/mapped_file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"

namespace weft::nn {

struct MappedFile::Mapping {
  Mapping(FileStamp file, std::span<std::byte> mapped);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(bytes.data()) < bytes.size();
  }

  void require_intact() const {
    if (is_lost || stamp.is_overwritten()) stamp.refuse();
  }

  FileStamp stamp;
  std::span<std::byte> bytes;
  std::atomic<bool> is_lost = false;
};

namespace {

using Mapping = MappedFile::Mapping;

/// One of the calls of `read_mapped` that a thread is inside.
struct ActiveRead {
  explicit ActiveRead(Mapping& read) : mapping(&read), outer(std::exchange(innermost, this)) {}
  ActiveRead(const ActiveRead&) = delete;
  ActiveRead& operator=(const ActiveRead&) = delete;
  ~ActiveRead() { innermost = outer; }

  static inline thread_local const ActiveRead* innermost = nullptr;
  Mapping* mapping;
  const ActiveRead* outer;
};

struct sigaction earlier_bus_action{};

void on_bus_error(int number, siginfo_t* info, void* /*context*/) {
  for (const ActiveRead* read = ActiveRead::innermost; read != nullptr; read = read->outer) {
    Mapping& mapping = *read->mapping;
    if (!mapping.holds(info->si_addr)) continue;
    mapping.is_lost = true;
    constexpr int kZerosInPlace = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (mmap(mapping.bytes.data(), mapping.bytes.size(), PROT_READ, kZerosInPlace, -1, 0) != MAP_FAILED)
      return;
  }
  sigaction(number, &earlier_bus_action, nullptr);
  // A fault comes again when the handler returns, but a signal that a process sent does not.
  if (info->si_code <= 0) std::raise(number);
}

/// All mappings, by their first address. Making it installs the signal handler.
struct Registry {
  Registry() {
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_bus_action);
  }

  /// Never destroyed, since a static object may hold a mapping.
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Mapping* find(const std::byte* address) {
    const std::scoped_lock lock(mutex);
    const auto found = mappings.lower_bound(address);
    return found != mappings.end() && found->second->holds(address) ? found->second : nullptr;
  }

  std::mutex mutex;
  std::map<const std::byte*, Mapping*, std::greater<>> mappings;
};

}  // namespace

FileStamp::FileStamp(Path path) : path_(std::move(path)) {
  if (stat(path_.c_str(), &status_) != 0) throw_file_error("read", path_);
}

FileStamp::FileStamp(Path path, const struct stat& status) : path_(std::move(path)), status_(status) {}

bool FileStamp::is_same_file(const struct stat& now) const {
  return now.st_dev == status_.st_dev && now.st_ino == status_.st_ino;
}

bool FileStamp::has_same_content(const struct stat& now) const {
  return now.st_size == status_.st_size && now.st_mtim.tv_sec == status_.st_mtim.tv_sec &&
         now.st_mtim.tv_nsec == status_.st_mtim.tv_nsec;
}

bool FileStamp::is_overwritten() const {
  struct stat now{};
  return stat(path_.c_str(), &now) == 0 && is_same_file(now) && !has_same_content(now);
}

void FileStamp::require_unchanged() const {
  struct stat now{};
  if (stat(path_.c_str(), &now) == 0 && !(is_same_file(now) && has_same_content(now))) refuse();
}

void FileStamp::refuse() const {
  throw FileError("cannot read " + path_.string() + ": it has changed since Weft opened it");
}

MappedFile::Mapping::Mapping(FileStamp file, std::span<std::byte> mapped)
    : stamp(std::move(file)), bytes(mapped) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  registry.mappings.emplace(bytes.data(), this);
}

MappedFile::Mapping::~Mapping() {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  registry.mappings.erase(bytes.data());
  munmap(bytes.data(), bytes.size());
}

MappedFile::MappedFile(const Path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw_file_error("read", path);
  const absl::Cleanup closer = [descriptor] { close(descriptor); };
  struct stat status{};
  if (fstat(descriptor, &status) != 0) throw_file_error("read", path);
  if (!S_ISREG(status.st_mode))
    throw FileError("cannot read " + path.string() + ": it is not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) throw_file_error("map", path);
  mapping_ =
      std::make_shared<Mapping>(FileStamp(path, status), std::span(static_cast<std::byte*>(address), size));
}

std::span<const std::byte> MappedFile::bytes() const {
  return mapping_ == nullptr ? std::span<std::byte>() : mapping_->bytes;
}

void read_mapped(std::span<const std::byte> bytes, const std::function<void()>& read) {
  Mapping* mapping = bytes.empty() ? nullptr : Registry::get().find(bytes.data());
  if (mapping == nullptr) return read();
  try {
    const ActiveRead active(*mapping);
    read();
  } catch (...) {
    // What the reader found fault with may be the other content.
    mapping->require_intact();
    throw;
  }
  mapping->require_intact();
}

}  // namespace weft::nn
