#pragma once

#include <cstddef>
#include <filesystem>

namespace weft::jit {

/// A block for `std::free`, aligned as tensors are, or null. A large one asks for huge pages: walking down
/// a matrix's rows otherwise misses the address translation cache at each step.
void* allocate_on_host(size_t bytes);

/// The host's memory, or less if a control group limits this process, as containers and batch systems do.
/// `root` is where /proc and /sys are found.
size_t host_memory_bytes(const std::filesystem::path& root = "/");

}  // namespace weft::jit
