#include "weft/train/data/interleaved_blocks.h"

#include <algorithm>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/dsl/shape.h"
#include "weft/train/data/hash.h"
#include "weft/train/data/permutation.h"

namespace weft::train {
namespace {

/// Each open file holds its codec's window, which is a few megabytes for zstd.
constexpr int64_t kMostFilesInGroup = 32;
/// How much text shrinks when it is compressed. Only the pace of plain files beside such files depends on it.
constexpr double kUsualRatio = 4;

struct Shards {
  std::vector<nn::Path> paths;
  std::vector<nn::FileStamp> stamps;
  /// As they are stored.
  std::vector<int64_t> sizes;
  std::shared_ptr<const DocumentEncoder> encoder;
  int64_t block_bytes;
};

int64_t text_bytes(const TextChunk& chunk) {
  if (const auto* part = std::get_if<TextPart>(&chunk)) return std::ssize(part->text);
  int64_t bytes = 0;
  for (const JsonRecord& record : std::get<std::vector<JsonRecord>>(chunk)) bytes += std::ssize(record.text);
  return bytes;
}

/// One file of a group.
class OpenShard {
 public:
  OpenShard(const Shards& shards, int64_t index)
      : shards_(&shards),
        stamp_(&shards.stamps[index]),
        input_(shards.paths[index]),
        size_((input_.is_plain() ? 1 : kUsualRatio) * std::max<int64_t>(shards.sizes[index], 1)) {}

  /// The share that has been read, up to a factor that is about the same for all files.
  [[nodiscard]] double progress() const { return taken_ / size_; }

  /// Nothing at the end. Damage, after which nothing can be read, is a last block with a fault.
  std::optional<BlockTask> next() {
    if (is_damaged_) return std::nullopt;
    try {
      std::optional<BlockTask> task = read();
      stamp_->require_unchanged();
      return task;
    } catch (const FileError& error) {
      // Another rank, or a resumed run, may not meet these two, and would train on other data.
      stamp_->require_unchanged();
      if (input_.has_read_error()) throw;
      is_damaged_ = true;
      return BlockTask{[fault = "the rest of a file, since " + std::string(error.what())] {
        return Block{.fault = fault};
      }};
    }
  }

 private:
  std::optional<BlockTask> read() {
    if (!file_) file_.emplace(input_, *shards_->encoder, shards_->block_bytes).note_doubts();
    std::optional<TextChunk> chunk = file_->next();
    if (!chunk) return std::nullopt;
    const int64_t bytes = text_bytes(*chunk);
    taken_ += bytes;
    auto encode = [encoder = shards_->encoder, chunk = *std::move(chunk), path = input_.path()] {
      return std::visit([&](const auto& content) { return encode_block(*encoder, content, path); }, chunk);
    };
    return BlockTask{std::move(encode), bytes};
  }

  const Shards* shards_;
  const nn::FileStamp* stamp_;
  InputFile input_;
  std::optional<TextFile> file_;
  double size_;
  int64_t taken_ = 0;
  bool is_damaged_ = false;
};

class InterleavedPass {
 public:
  InterleavedPass(std::shared_ptr<const Shards> shards, uint64_t key)
      : shards_(std::move(shards)), key_(key) {}

  std::optional<BlockTask> next() {
    while (!group_.empty() || open_group()) {
      const auto hindmost = std::ranges::min_element(group_, {}, &OpenShard::progress);
      if (std::optional<BlockTask> task = hindmost->next()) return task;
      group_.erase(hindmost);
    }
    return std::nullopt;
  }

 private:
  /// False after the last. The groups are of even size, so no file is left to be read alone.
  bool open_group() {
    const int64_t files = std::ssize(shards_->paths);
    const int64_t groups = ceil_div(files, kMostFilesInGroup);
    if (next_group_ == groups) return false;
    for (int64_t place = next_group_++; place < files; place += groups)
      group_.emplace_back(*shards_, permuted(place, files, key_));
    return true;
  }

  std::shared_ptr<const Shards> shards_;
  uint64_t key_;
  int64_t next_group_ = 0;
  std::list<OpenShard> group_;
};

}  // namespace

BlockSource interleaved_blocks(std::span<const nn::Path> files,
                               std::shared_ptr<const DocumentEncoder> encoder, int64_t block_bytes) {
  const auto shards = std::make_shared<Shards>(Shards{
      .paths = {files.begin(), files.end()}, .encoder = std::move(encoder), .block_bytes = block_bytes});
  uint64_t fingerprint = 0;
  for (const nn::Path& path : files) {
    const nn::MappedFile stored(path);
    shards->stamps.emplace_back(path);
    shards->sizes.push_back(std::ssize(stored.bytes()));
    fingerprint = sampled_hash(stored.bytes(), kHashedBytes / files.size(), fingerprint);
  }
  const auto start = [shards](uint64_t key) -> BlockPass {
    return std::bind_front(&InterleavedPass::next, std::make_shared<InterleavedPass>(shards, key));
  };
  return {start, fingerprint};
}

}  // namespace weft::train
