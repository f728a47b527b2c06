#include "weft/nn/io/files.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/foreign_files.h"
#include "weft/nn/io/text_filter.h"

namespace weft::nn {
namespace {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

std::unique_ptr<std::FILE, Close> open_to_read(const Path& path) {
  std::unique_ptr<std::FILE, Close> file(std::fopen(path.c_str(), "rbe"));
  if (file == nullptr) throw_file_error("read", path);
  return file;
}

}  // namespace

void throw_file_error(std::string_view action, const Path& path) {
  const std::string cause = std::generic_category().message(errno);
  throw FileError(absl::StrCat("cannot ", std::string(action), " ", path.string(), ": ", cause));
}

std::string read_text(const Path& path) {
  const auto file = open_to_read(path);
  std::string text;
  std::array<char, 1 << 16> block{};
  TextFilter filter(path);
  for (size_t size = block.size(); size > 0;) {
    size = std::feof(file.get()) != 0 ? 0 : std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0) throw_file_error("read", path);
    if (text.empty()) refuse_foreign_file({block.data(), size}, path);
    filter.push({block.data(), size}, text);
  }
  return text;
}

StagedFile::StagedFile(Path path) : path_(std::move(path)) {
  // The rename would put a file in the place of a pipe or a device, and would fail on a folder only at the
  // end.
  std::error_code absent;
  if (const auto status = std::filesystem::status(path_, absent); exists(status) && !is_regular_file(status))
    throw FileError("cannot write " + path_.string() + ": it is not a regular file");
  // Threads, and processes on hosts that share a folder, may write one path at once.
  staging_.emplace(absl::StrCat(path_.string(), ".partial-", std::random_device()()), [&](const Path& name) {
    file_ = std::fopen(name.c_str(), "wbxe");
    if (file_ == nullptr) throw_file_error("write", path_);
  });
}

StagedFile::~StagedFile() { std::fclose(file_); }

void StagedFile::write(std::span<const std::byte> bytes) {
  if (bytes.empty()) return;
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) throw_file_error("write", path_);
}

void StagedFile::commit() {
  if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0 ||
      std::rename(staging_->path().c_str(), path_.c_str()) != 0) {
    throw_file_error("write", path_);
  }
}

void write_text(const Path& path, std::string_view text) {
  StagedFile file(path);
  file.write(text);
  file.commit();
}

void create_folder(const Path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) throw FileError("cannot create the folder " + path.string() + ": " + error.message());
}

}  // namespace weft::nn
