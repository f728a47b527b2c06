#include "weft/train/data/spill.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <utility>

#include "weft/jit/runtime/environment.h"
#include "weft/nn/io/files.h"

namespace weft::train {
namespace {

constexpr size_t kBufferBytes = size_t{16} << 20;

/// /tmp often lies in memory.
nn::Path temporary_folder() {
  const std::string chosen = jit::environment("TMPDIR");
  return !chosen.empty() ? chosen : access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

[[noreturn]] void fail() {
  nn::throw_file_error("keep the encoded data, for which TMPDIR can name another folder, in",
                       temporary_folder());
}

}  // namespace

void Spill::write(std::span<const std::byte> bytes) {
  if (buffer_.size() + bytes.size() > kBufferBytes) flush();
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void Spill::flush() {
  if (buffer_.empty()) return;
  if (file_ == nullptr) {
    std::string name = temporary_folder() / "weft-XXXXXX";
    const int descriptor = mkstemp(name.data());
    if (descriptor < 0) fail();
    unlink(name.c_str());
    std::FILE* file = fdopen(descriptor, "w+b");
    if (file == nullptr) fail();
    file_.reset(file, [](std::FILE* open) { std::fclose(open); });
  }
  if (std::fwrite(buffer_.data(), buffer_.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0)
    fail();
  file_size_ += buffer_.size();
  buffer_.clear();
}

void Spill::copy_to(const ByteSink& sink) {
  std::vector<std::byte> block(file_ == nullptr ? 0 : size_t{1} << 20);
  for (size_t done = 0; done < file_size_;) {
    const ssize_t count = pread(fileno(file_.get()), block.data(), block.size(), static_cast<off_t>(done));
    if (count <= 0) fail();
    sink(std::span(block).first(count));
    done += count;
  }
  sink(buffer_);
}

SharedBytes Spill::map() {
  if (file_ == nullptr) {
    const auto kept = std::make_shared<const std::vector<std::byte>>(std::move(buffer_));
    return {kept, *kept};
  }
  flush();
  void* address = mmap(nullptr, file_size_, PROT_READ, MAP_PRIVATE, fileno(file_.get()), 0);
  if (address == MAP_FAILED) fail();
  return {std::shared_ptr<void>(address, [size = file_size_](void* start) { munmap(start, size); }),
          {static_cast<const std::byte*>(address), file_size_}};
}

}  // namespace weft::train
