// The unit in which a stream is shuffled and encoded.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "weft/train/data/encoder.h"

namespace weft::train {

struct Block {
  Documents documents;
  /// The message about what was left out, or empty.
  std::string fault;
};

/// Leaves out each faulty record.
Block encode_block(const DocumentEncoder& encoder, std::span<const JsonRecord> records, const nn::Path& file);
/// The part becomes a document, which ends with the next part's first token so that no target is lost. A
/// faulty part is left out.
Block encode_block(const DocumentEncoder& encoder, const TextPart& part, const nn::Path& file);

struct BlockTask {
  /// Any thread may call it.
  std::function<Block()> run;
  /// About how much text it encodes.
  int64_t bytes = 0;
};

/// Gives the blocks of one pass in turn, and after the last gives nothing.
using BlockPass = std::function<std::optional<BlockTask>()>;

/// Files as blocks.
struct BlockSource {
  /// Every pass holds the files' content once. The key decides its order.
  std::function<BlockPass(uint64_t key)> start;
  uint64_t fingerprint = 0;
};

}  // namespace weft::train
