#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "weft/train/data/block.h"

namespace weft::train {

/// Uncompressed files of UTF-8 text or JSON Lines, as blocks of `block_bytes` that are shuffled over all of
/// them.
BlockSource scattered_blocks(std::span<const nn::Path> files, std::shared_ptr<const DocumentEncoder> encoder,
                             int64_t block_bytes);

}  // namespace weft::train
