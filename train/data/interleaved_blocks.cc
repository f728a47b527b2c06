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
  /// As they are stored.
  std::vector<int64_t> sizes;
  std::shared_ptr<const DocumentEncoder> encoder;
  int64_t block_bytes;
};

/// One file of a group.
class OpenShard {
 public:
  OpenShard(const Shards& shards, int64_t index)
      : shards_(&shards),
        input_(shards.paths[index]),
        size_((input_.is_plain() ? 1 : kUsualRatio) * std::max<int64_t>(shards.sizes[index], 1)) {}

  /// The share that has been read, up to a factor that is about the same for all files.
  [[nodiscard]] double progress() const { return taken_ / size_; }

  /// Nothing at the end. Damage, after which nothing can be read, is a last block with a fault.
  std::optional<BlockTask> next() {
    if (is_done_) return std::nullopt;
    try {
      BlockTask task = read();
      taken_ += task.bytes;
      return task;
    } catch (const FileError& error) {
      // Another rank, or a resumed run, may not meet this one, and would train on other data.
      if (input_.has_read_error()) throw;
      is_done_ = true;
      return BlockTask{[fault = "the rest of a file, since " + std::string(error.what())] {
        return Block{.fault = fault};
      }};
    }
  }

 private:
  BlockTask read() {
    if (!file_) file_.emplace(input_, shards_->block_bytes);
    if (file_->form() == TextFile::Form::text) {
      TextPart part = file_->next_part(shards_->encoder->tokenizer());
      is_done_ = part.is_last();
      const int64_t bytes = std::ssize(part.text);
      return {encoding(std::move(part)), bytes};
    }
    std::vector<Row> rows = file_->next_rows();
    is_done_ = rows.empty();
    int64_t bytes = 0;
    for (const Row& row : rows) bytes += std::ssize(row.text);
    return {encoding(std::move(rows)), bytes};
  }

  template <class Content>
  [[nodiscard]] std::function<Block()> encoding(Content content) const {
    return [encoder = shards_->encoder, content = std::move(content), path = input_.path()] {
      return encode_block(*encoder, content, path);
    };
  }

  const Shards* shards_;
  InputFile input_;
  std::optional<TextFile> file_;
  double size_;
  int64_t taken_ = 0;
  bool is_done_ = false;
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
    shards->sizes.push_back(std::ssize(stored.bytes()));
    fingerprint = sampled_hash(stored.bytes(), kHashedBytes / files.size(), fingerprint);
  }
  const auto start = [shards](uint64_t key) -> BlockPass {
    return std::bind_front(&InterleavedPass::next, std::make_shared<InterleavedPass>(shards, key));
  };
  return {start, fingerprint};
}

}  // namespace weft::train
