#include "weft/train/data/stream.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/io/foreign_files.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/ordered_tasks.h"
#include "weft/train/data/permutation.h"
#include "weft/train/data/token_file.h"
#include "weft/train/text/cuts.h"

namespace weft::train {
namespace {

constexpr int64_t kBlocksInWindow = 512;
constexpr int64_t kLineStride = 1 << 20;
constexpr auto kContext = static_cast<int64_t>(kCutContext);

struct File {
  nn::Path path;
  bool is_text;
  /// After a byte-order mark.
  int64_t begin;
  int64_t end;
  int64_t first_block;
  /// The line at every `kLineStride` bytes, as far as a message has needed it.
  mutable std::vector<int64_t> lines{1};
};

struct Block {
  Documents documents;
  /// The messages about what was left out.
  std::vector<std::string> faults;
};

/// Reads one block. It owns the lines that start in it, or the text from its first cut to a later block's.
class BlockReader {
 public:
  BlockReader(const File& file, const DocumentEncoder& encoder, int64_t block_bytes)
      : file_(&file), encoder_(&encoder), block_bytes_(block_bytes), stream_(file.path, std::ios::binary) {}

  Block read(int64_t block) {
    const std::optional<int64_t> begin = first_cut(block);
    if (!begin) return {};
    std::optional<int64_t> end;
    while (!end) end = first_cut(++block);
    try {
      return {encode(*begin, *end, 1)};
    } catch (const UserError&) {
      // Only a message needs the line, which takes a pass over the file to find.
      return encode_sound_parts(*begin, *end, line_at(*begin));
    }
  }

 private:
  std::string bytes(int64_t begin, int64_t end) {
    begin = std::clamp(begin, file_->begin, file_->end);
    std::string result(std::clamp(end, begin, file_->end) - begin, '\0');
    if (!stream_.seekg(begin).read(result.data(), std::ssize(result)))
      throw FileError("cannot read " + file_->path.string() + ": it has changed since the run began");
    return result;
  }

  std::string text(int64_t begin, int64_t end) {
    std::string result;
    nn::TextFilter::append_lines(bytes(begin, end), result);
    return result;
  }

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
    const std::string before = text(cut - 3 * kContext, cut);
    return find_cut(encoder_->tokenizer(), before + text(cut, cut + 3 * kContext), before.size(),
                    before.size() + 1)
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

  /// Leaves out each faulty row, or all of a faulty text.
  Block encode_sound_parts(int64_t begin, int64_t end, int64_t line) {
    Block block;
    const auto attempt = [&](const auto& encode_part) {
      try {
        encode_part();
      } catch (const UserError& error) {
        block.faults.emplace_back(error.what());
      }
    };
    if (file_->is_text) {
      attempt([&] { block.documents = encode(begin, end, line); });
    } else {
      for (const Row& row : split_lines(text(begin, end), line))
        attempt([&] { encoder_->add(row, file_->path, block.documents); });
    }
    return block;
  }

  Documents encode(int64_t begin, int64_t end, int64_t line) {
    if (!file_->is_text) return encoder_->encode(split_lines(text(begin, end), line), file_->path);
    const TextPart part{.line = line,
                        .context = std::string(context_of(text(begin - 3 * kContext, begin))),
                        .text = text(begin, end),
                        .is_last = end == file_->end};
    Documents documents = encoder_->encode(part, file_->path);
    if (!part.is_last) documents.ids.push_back(token_after(end));
    return documents;
  }

  /// The next block's first token, which is the target of this one's last.
  int32_t token_after(int64_t cut) {
    const std::string before = text(cut - 3 * kContext, cut);
    const std::string after = text(cut, cut + 3 * kContext);
    return encode_after(encoder_->tokenizer(), context_of(before), start_of(after), file_->path.string())
        .at(0);
  }

  const File* file_;
  const DocumentEncoder* encoder_;
  int64_t block_bytes_;
  std::ifstream stream_;
};

struct Blocks {
  std::vector<File> files;
  std::shared_ptr<const DocumentEncoder> encoder;
  int64_t block_bytes;
  int64_t count = 0;

  [[nodiscard]] int64_t windows() const { return ceil_div(count, kBlocksInWindow); }

  [[nodiscard]] Corpus read(int64_t window, uint64_t key, const CorpusStream::OnFault& on_fault) const {
    Corpus corpus;
    OrderedTasks<Block> tasks([&](Block block) {
      std::ranges::for_each(block.faults, on_fault);
      corpus.add_documents(std::move(block.documents));
    });
    for (int64_t index = window; index < count; index += windows()) {
      const int64_t block = permuted(index, count, key);
      const File& file = std::ranges::upper_bound(files, block, {}, &File::first_block)[-1];
      const auto read_block = [this, &file, block] {
        return BlockReader(file, *encoder, block_bytes).read(block - file.first_block);
      };
      tasks.add(read_block, /*is_small=*/std::min(block_bytes, file.end) < kSmallTaskBytes);
    }
    tasks.finish();
    return corpus;
  }
};

}  // namespace

std::optional<CorpusStream> stream_files(std::span<const nn::Path> files,
                                         std::shared_ptr<const DocumentEncoder> encoder,
                                         int64_t block_bytes) {
  Blocks blocks{.encoder = std::move(encoder), .block_bytes = block_bytes};
  uint64_t fingerprint = 0;
  for (const nn::Path& path : files) {
    InputFile input(path);
    const std::string start(input.peek());
    nn::refuse_foreign_file(start, path);
    if (!input.is_plain() || TokenFile::starts(start) || nn::TextFilter::is_utf16(start)) return std::nullopt;
    const TextFile::Form form = TextFile(input).form();
    if (form == TextFile::Form::json_objects || start.find('\0') != std::string::npos) return std::nullopt;

    const SharedBytes content = input.map();
    fingerprint = sampled_hash(content.bytes, kHashedBytes / files.size(), fingerprint);
    const File& file = blocks.files.emplace_back(File{.path = path,
                                                      .is_text = form == TextFile::Form::text,
                                                      .begin = start.starts_with("\xEF\xBB\xBF") ? 3 : 0,
                                                      .end = std::ssize(content.bytes),
                                                      .first_block = blocks.count});
    blocks.count += std::max<int64_t>(ceil_div(file.end - file.begin, block_bytes), 1);
  }
  const auto kept = std::make_shared<const Blocks>(std::move(blocks));
  return CorpusStream{
      .windows = kept->windows(), .read = std::bind_front(&Blocks::read, kept), .fingerprint = fingerprint};
}

}  // namespace weft::train
