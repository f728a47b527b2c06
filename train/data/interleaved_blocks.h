#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "weft/train/data/block.h"

namespace weft::train {

/// Files of text or JSON that can only be read from their start, as blocks of about `block_bytes`. The files
/// are shuffled into groups. Those of a group are read side by side, each at a pace that follows its size, so
/// their mix stays the same until they end.
BlockSource interleaved_blocks(std::span<const nn::Path> files,
                               std::shared_ptr<const DocumentEncoder> encoder, int64_t block_bytes);

}  // namespace weft::train
