#include "weft/jit/runtime/host_memory.h"

#include <absl/strings/str_split.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "weft/jit/runtime/allocator.h"

namespace weft::jit {
namespace {

/// The least of the limits on `group` and on those above it. A container may see only the topmost folder.
size_t least_limit(const std::filesystem::path& mount, const std::filesystem::path& group, const char* file) {
  // A missing file is no limit, and neither is the word "max".
  size_t limit = 0;
  if (!(std::ifstream(mount / group / file) >> limit)) limit = SIZE_MAX;
  return group.empty() ? limit : std::min(limit, least_limit(mount, group.parent_path(), file));
}

}  // namespace

void* allocate_on_host(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  void* block = nullptr;
  if (posix_memalign(&block, bytes >= kHugePage ? kHugePage : CachingAllocator::kAlignment, bytes) != 0)
    return nullptr;
  // Only advice: the block works either way.
  if (bytes >= kHugePage) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

size_t host_memory_bytes(const std::filesystem::path& root) {
  size_t bytes = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const std::filesystem::path mounts = root / "sys/fs/cgroup";
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "number:controller:group". Version 2 of control groups names no controller.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const std::filesystem::path group = std::filesystem::path(fields[2]).relative_path();
    if (fields[1].empty()) bytes = std::min(bytes, least_limit(mounts, group, "memory.max"));
    if (fields[1] == "memory")
      bytes = std::min(bytes, least_limit(mounts / "memory", group, "memory.limit_in_bytes"));
  }
  return bytes;
}

}  // namespace weft::jit
