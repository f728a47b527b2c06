#include "weft/train/data/scattered_blocks.h"

#include <algorithm>
#include <fstream>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/dsl/shape.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/permutation.h"
#include "weft/train/text/cuts.h"

namespace weft::train {
namespace {

constexpr int64_t kLineStride = 1 << 20;
constexpr auto kContext = static_cast<int64_t>(kCutContext);
/// Stored bytes that hold a whole context, even if they are all CRLF.
constexpr int64_t kReach = 3 * kContext;

/// A file as `TextFile` reads it, but with its line ends as they are stored.
struct PlainFile {
  nn::Path path;
  nn::FileStamp stamp;
  bool is_text;
  /// After a byte-order mark and blank lines.
  int64_t begin = 0;
  /// After the last line that is not blank, and one byte that reads as its newline. If there is no such line,
  /// it is `begin`.
  int64_t end = 0;
  int64_t first_block = 0;
  /// The line at every `kLineStride` bytes, as far as a message has needed it.
  mutable std::vector<int64_t> lines;
};

std::string with_plain_lines(std::string_view bytes) {
  std::string text;
  nn::TextFilter::append_lines(bytes, text);
  return text;
}

PlainFile describe_file(const nn::Path& path, std::span<const std::byte> stored,
                        const DocumentEncoder& encoder) {
  InputFile input(path);
  const TextFile text(input, encoder);
  text.note_doubts();
  PlainFile file{.path = path, .stamp = nn::FileStamp(path), .is_text = text.form() == TextFile::Form::text};
  std::string_view bytes(reinterpret_cast<const char*>(stored.data()), stored.size());
  const size_t mark = bytes.starts_with(nn::TextFilter::kMark) ? nn::TextFilter::kMark.size() : 0;
  bytes.remove_prefix(mark);
  size_t begin = 0;
  if (const size_t first = bytes.find_first_not_of(kBlanks); first != std::string_view::npos) {
    begin = bytes.find_last_of("\r\n", first) + 1;
    const size_t last_line_end = bytes.find_first_of("\r\n", bytes.find_last_not_of(kBlanks));
    file.begin = static_cast<int64_t>(mark + begin);
    file.end = static_cast<int64_t>(mark + std::min(last_line_end, bytes.size()) + 1);
  }
  file.lines = {1 + std::ranges::count(with_plain_lines(bytes.substr(0, begin)), '\n')};
  return file;
}

/// Reads one block. It owns the lines that start in it, or the text from its first cut to a later block's.
class BlockReader {
 public:
  BlockReader(const PlainFile& file, const DocumentEncoder& encoder, int64_t block_bytes)
      : file_(&file), encoder_(&encoder), block_bytes_(block_bytes), stream_(file.path, std::ios::binary) {
    if (!stream_) nn::throw_file_error("read", file.path);
  }

  Block read(int64_t block) {
    const std::optional<int64_t> begin = first_cut(block);
    if (!begin) return {};
    std::optional<int64_t> end;
    while (!end) end = first_cut(++block);
    Block result = encode(*begin, *end, 1);
    // Only a message needs the line, which takes a pass over the file to find.
    if (!result.fault.empty()) result = encode(*begin, *end, line_at(*begin));
    return result;
  }

 private:
  std::string bytes(int64_t begin, int64_t end) {
    begin = std::clamp(begin, file_->begin, file_->end);
    end = std::clamp(end, begin, file_->end);
    std::string result(end - begin, '\n');
    const int64_t stored = std::min(end, file_->end - 1) - begin;
    if (stored > 0 && !stream_.seekg(begin).read(result.data(), stored)) file_->stamp.refuse();
    return result;
  }

  std::string text(int64_t begin, int64_t end) { return with_plain_lines(bytes(begin, end)); }

  std::optional<int64_t> first_cut(int64_t block) {
    const int64_t from = file_->begin + block * block_bytes_;
    if (block == 0 || from >= file_->end) return std::min(from, file_->end);
    const int64_t start = std::max(from - kContext - 4, file_->begin);
    const std::string near = bytes(start, from + block_bytes_ + kContext + 4);
    const int64_t stop = std::min(from + block_bytes_, file_->end);
    for (int64_t cut = from; cut < stop; ++cut) {
      if (file_->is_text) {
        const auto found = find_cut(encoder_->tokenizer(), near, cut - start, stop - start);
        if (!found) break;
        cut = start + static_cast<int64_t>(*found);
      }
      const char before = near[cut - start - 1];
      if (before == '\r' && near[cut - start] == '\n') continue;
      if (file_->is_text ? holds_with_plain_lines(cut) : before == '\n' || before == '\r') return cut;
    }
    return std::nullopt;
  }

  /// Tokens are made after line ends have become "\n".
  bool holds_with_plain_lines(int64_t cut) {
    const std::string before = text(cut - kReach, cut);
    return find_cut(encoder_->tokenizer(), before + text(cut, cut + kReach), before.size(), before.size() + 1)
        .has_value();
  }

  int64_t line_at(int64_t position) {
    const auto count = [&](int64_t begin, int64_t end) {
      // A CRLF that `begin` splits was counted at its CR.
      return std::ranges::count(text(begin, end), '\n') -
             (begin < end && bytes(begin - 1, begin + 1) == "\r\n" && begin > file_->begin ? 1 : 0);
    };
    const auto start_of = [&](int64_t stride) { return file_->begin + stride * kLineStride; };
    const int64_t stride = (position - file_->begin) / kLineStride;
    static std::mutex counting;
    const std::scoped_lock lock(counting);
    std::vector<int64_t>& lines = file_->lines;
    for (int64_t next = std::ssize(lines); next <= stride; ++next)
      lines.push_back(lines.back() + count(start_of(next - 1), start_of(next)));
    return lines[stride] + count(start_of(stride), position);
  }

  Block encode(int64_t begin, int64_t end, int64_t line) {
    if (!file_->is_text) return encode_block(*encoder_, split_lines(text(begin, end), line), file_->path);
    const TextPart part{.line = line,
                        .context = std::string(context_of(text(begin - kReach, begin))),
                        .text = text(begin, end),
                        .following = std::string(start_of(text(end, end + kReach)))};
    return encode_block(*encoder_, part, file_->path);
  }

  const PlainFile* file_;
  const DocumentEncoder* encoder_;
  int64_t block_bytes_;
  std::ifstream stream_;
};

struct PlainFiles {
  std::vector<PlainFile> files;
  std::shared_ptr<const DocumentEncoder> encoder;
  int64_t block_bytes;
  int64_t blocks = 0;
};

BlockTask reading(const std::shared_ptr<const PlainFiles>& all, int64_t block) {
  const PlainFile& file = std::ranges::upper_bound(all->files, block, {}, &PlainFile::first_block)[-1];
  const auto read = [all, &file, block] {
    Block result = BlockReader(file, *all->encoder, all->block_bytes).read(block - file.first_block);
    file.stamp.require_unchanged();
    return result;
  };
  return {read, std::min(all->block_bytes, file.end - file.begin)};
}

}  // namespace

BlockSource scattered_blocks(std::span<const nn::Path> files, std::shared_ptr<const DocumentEncoder> encoder,
                             int64_t block_bytes) {
  const auto all =
      std::make_shared<PlainFiles>(PlainFiles{.encoder = std::move(encoder), .block_bytes = block_bytes});
  uint64_t fingerprint = 0;
  for (const nn::Path& path : files) {
    const nn::MappedFile stored(path);
    nn::read_mapped(stored.bytes(),
                    [&] { all->files.push_back(describe_file(path, stored.bytes(), *all->encoder)); });
    PlainFile& file = all->files.back();
    const int64_t size = file.end - file.begin;
    file.first_block = all->blocks;
    all->blocks += std::max<int64_t>(ceil_div(size, block_bytes), 1);
    fingerprint = sampled_hash(stored.bytes().subspan(file.begin, std::max<int64_t>(size - 1, 0)),
                               kHashedBytes / files.size(), fingerprint);
  }
  const auto start = [all](uint64_t key) -> BlockPass {
    return [all, key, next = int64_t{0}]() mutable -> std::optional<BlockTask> {
      if (next == all->blocks) return std::nullopt;
      return reading(all, permuted(next++, all->blocks, key));
    };
  };
  return {start, fingerprint};
}

}  // namespace weft::train
