#include "weft/train/data/stream.h"

#include <algorithm>
#include <filesystem>

#include "weft/nn/io/foreign_files.h"
#include "weft/train/data/interleaved_blocks.h"
#include "weft/train/data/ordered_tasks.h"
#include "weft/train/data/scattered_blocks.h"
#include "weft/train/data/token_file.h"

namespace weft::train {
namespace {

constexpr int64_t kBlocksInWindow = 512;
/// Interleaving mixes a corpus less well than scattering, so it is worth a longer wait to do without.
constexpr int64_t kInterleavingFactor = 4;
/// So much content is unpacked to learn how well a corpus is compressed.
constexpr int64_t kProbedBytes = 32 << 20;

/// What is known of a corpus before it is read.
class Survey {
 public:
  /// False if the file cannot be part of a stream.
  bool add(const nn::Path& path, const DocumentEncoder& encoder) {
    std::error_code is_no_file;
    const auto size = static_cast<int64_t>(std::filesystem::file_size(path, is_no_file));
    // A look into a pipe would lose what it saw.
    if (is_no_file) return false;
    InputFile input(path);
    const std::string_view start = input.peek();
    nn::refuse_foreign_file(start, path);
    const bool is_utf16 = nn::TextFilter::is_utf16(start);
    if (TokenFile::starts(start) || (!is_utf16 && start.find('\0') != std::string_view::npos)) return false;
    if (input.is_plain()) {
      plain_ += size;
      can_scatter_ =
          can_scatter_ && !is_utf16 && TextFile(input, encoder).form() != TextFile::Form::json_objects;
    } else {
      compressed_ += size;
      can_scatter_ = false;
      probe(input);
    }
    return true;
  }

  [[nodiscard]] bool can_scatter() const { return can_scatter_; }
  /// Of the content. It is an estimate if more than `kProbedBytes` of that is compressed.
  [[nodiscard]] int64_t bytes() const {
    const double ratio = static_cast<double>(unpacked_) / std::max<int64_t>(probed_, 1);
    return plain_ + unpacked_ + static_cast<int64_t>(ratio * (compressed_ - probed_));
  }

 private:
  void probe(InputFile& input) {
    if (unpacked_ >= kProbedBytes) return;
    while (unpacked_ < kProbedBytes && !input.peek().empty()) unpacked_ += std::ssize(input.read());
    probed_ += input.packed_bytes_taken();
  }

  bool can_scatter_ = true;
  /// Bytes as they are stored.
  int64_t plain_ = 0;
  int64_t compressed_ = 0;
  int64_t probed_ = 0;
  /// The content of `probed_`.
  int64_t unpacked_ = 0;
};

}  // namespace

std::unique_ptr<CorpusStream> CorpusStream::open(std::span<const nn::Path> files,
                                                 std::shared_ptr<const DocumentEncoder> encoder,
                                                 int64_t least_bytes, int64_t block_bytes) {
  Survey survey;
  for (const nn::Path& path : files) {
    if (!survey.add(path, *encoder)) return nullptr;
  }
  if (survey.bytes() / (survey.can_scatter() ? 1 : kInterleavingFactor) < least_bytes) return nullptr;
  const auto blocks_of = survey.can_scatter() ? scattered_blocks : interleaved_blocks;
  return std::make_unique<CorpusStream>(blocks_of(files, std::move(encoder), block_bytes),
                                        std::max(survey.bytes() / block_bytes, std::ssize(files)));
}

std::optional<Corpus> CorpusStream::next_window(const std::function<void(const std::string&)>& on_fault) {
  Corpus corpus;
  OrderedTasks<Block> tasks([&](Block block) {
    if (!block.fault.empty()) on_fault(block.fault);
    add_part(corpus, CorpusPart::holding(std::move(block.documents)));
  });
  int64_t blocks = 0;
  for (; blocks < kBlocksInWindow; ++blocks) {
    std::optional<BlockTask> task = pass_();
    if (!task) break;
    tasks.add(std::move(task->run), /*is_small=*/task->bytes < kSmallTaskBytes);
  }
  tasks.finish();
  return blocks == 0 ? std::nullopt : std::optional(std::move(corpus));
}

double CorpusStream::windows() const { return std::max(static_cast<double>(blocks_) / kBlocksInWindow, 1.0); }

}  // namespace weft::train
