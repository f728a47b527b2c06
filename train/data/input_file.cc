#include "weft/train/data/input_file.h"

#define ZLIB_CONST
#include <absl/strings/ascii.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::train {

class InputFile::Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Advances both as far as it can. True at the end of a frame, which another may follow.
  virtual bool unpack(std::string_view& from, std::span<char>& to, const nn::Path& path) = 0;
};

namespace {

namespace fs = std::filesystem;

constexpr size_t kBlockBytes = 64 << 10;

class Gzip final : public InputFile::Codec {
 public:
  Gzip() {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, kGzipHeader + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

  bool unpack(std::string_view& from, std::span<char>& to, const nn::Path& path) override {
    stream_.next_in = reinterpret_cast<const Bytef*>(from.data());
    stream_.avail_in = from.size();
    stream_.next_out = reinterpret_cast<Bytef*>(to.data());
    stream_.avail_out = to.size();
    const int status = inflate(&stream_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
      throw FileError(path.string() +
                      " is damaged gzip: " + (stream_.msg != nullptr ? stream_.msg : zError(status)));
    from.remove_prefix(from.size() - stream_.avail_in);
    to = to.last(stream_.avail_out);
    return status == Z_STREAM_END && inflateReset(&stream_) == Z_OK;
  }

 private:
  z_stream stream_{};
};

class Zstd final : public InputFile::Codec {
 public:
  Zstd() : stream_(ZSTD_createDCtx()) {
    if (stream_ == nullptr) throw std::bad_alloc();
    // Large corpora are packed with `zstd --long=31`.
    ZSTD_DCtx_setParameter(stream_, ZSTD_d_windowLogMax, 31);
  }
  ~Zstd() override { ZSTD_freeDCtx(stream_); }

  bool unpack(std::string_view& from, std::span<char>& to, const nn::Path& path) override {
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{to.data(), to.size(), 0};
    const size_t status = ZSTD_decompressStream(stream_, &out, &in);
    if (ZSTD_isError(status) != 0)
      throw FileError(path.string() + " is damaged zstd: " + ZSTD_getErrorName(status));
    from.remove_prefix(in.pos);
    to = to.subspan(out.pos);
    return status == 0;
  }

 private:
  ZSTD_DCtx* stream_;
};

std::string lower_extension(const nn::Path& path) { return absl::AsciiStrToLower(path.extension().string()); }

bool is_named_compressed(const nn::Path& path) {
  const std::string extension = lower_extension(path);
  return extension == ".gz" || extension == ".zst" || extension == ".zstd";
}

bool is_about_the_data(const nn::Path& path) {
  const std::string stem = path.stem().string();
  return stem.starts_with('.') || stem == "__MACOSX" || stem == "README" || stem == "LICENSE";
}

}  // namespace

std::vector<nn::Path> list_files(std::span<const nn::Path> paths) {
  std::vector<nn::Path> files;
  for (const nn::Path& path : paths) {
    std::error_code error;
    if (!fs::is_directory(path, error)) {
      // Such as a link that leads in a circle.
      if (error) throw FileError("cannot read " + path.string() + ": " + error.message());
      files.push_back(path);
      continue;
    }
    std::vector<nn::Path> inside;
    for (fs::directory_iterator entry(path, error), end; !error && entry != end; entry.increment(error)) {
      if (!is_about_the_data(entry->path())) inside.push_back(entry->path());
    }
    if (error) throw FileError("cannot read " + path.string() + ": " + error.message());
    std::ranges::sort(inside);
    std::ranges::move(list_files(inside), std::back_inserter(files));
  }
  return files;
}

InputFile::InputFile(nn::Path path, bool is_raw) : path_(std::move(path)) {
  std::FILE* file = std::fopen(path_.c_str(), "rbe");
  if (file == nullptr) nn::throw_file_error("read", path_);
  file_.reset(file, [](std::FILE* open) { std::fclose(open); });
  next_ = read_stored();
  if (is_raw && !is_named_compressed(path_)) return;
  if (next_.starts_with("\x1F\x8B")) codec_ = std::make_unique<Gzip>();
  // The second is a frame to skip, with which pzstd starts.
  if (next_.starts_with("\x28\xB5\x2F\xFD") || next_.starts_with("\x50\x2A\x4D\x18"))
    codec_ = std::make_unique<Zstd>();
  if (codec_ != nullptr) packed_ = stored_ = std::exchange(next_, "");
}

InputFile::~InputFile() = default;

std::string InputFile::extension() const {
  return lower_extension(is_named_compressed(path_) ? path_.stem() : path_);
}

bool InputFile::is_plain() const {
  std::error_code unreadable;
  return codec_ == nullptr && fs::is_regular_file(path_, unreadable);
}

std::string InputFile::read_stored() {
  std::string block(kBlockBytes, '\0');
  block.resize(std::feof(file_.get()) != 0 ? 0 : std::fread(block.data(), 1, block.size(), file_.get()));
  if (has_read_error()) nn::throw_file_error("read", path_);
  stored_bytes_ += std::ssize(block);
  return block;
}

std::string InputFile::unpack() {
  std::string block(kBlockBytes, '\0');
  std::span<char> room(block);
  while (!room.empty()) {
    if (packed_.empty()) packed_ = stored_ = read_stored();
    const bool is_at_end = packed_.empty();
    if (is_at_end && is_whole_) break;
    const size_t room_before = room.size();
    is_whole_ = codec_->unpack(packed_, room, path_);
    if (is_at_end && !is_whole_ && room.size() == room_before)
      throw FileError(path_.string() + " is cut short: its compressed data has no end");
  }
  block.resize(block.size() - room.size());
  return block;
}

std::string_view InputFile::peek() {
  if (next_.empty()) next_ = codec_ == nullptr ? read_stored() : unpack();
  return next_;
}

std::string InputFile::read() {
  peek();
  return std::exchange(next_, "");
}

SharedBytes InputFile::map() {
  if (is_plain()) {
    const auto mapped = std::make_shared<const nn::MappedFile>(path_);
    return {mapped, mapped->bytes()};
  }
  Spill spill;
  for (std::string block; !(block = read()).empty();) spill.write(std::as_bytes(std::span(block)));
  return spill.map();
}

}  // namespace weft::train
