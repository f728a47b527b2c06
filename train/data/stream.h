#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "weft/nn/io/files.h"
#include "weft/train/data/encoder.h"
#include "weft/train/data/packing.h"

namespace weft::train {

/// Files of text and JSON Lines as blocks of `block_bytes`. A window is a few hundred blocks from all over
/// them. There is no stream if any file can only be read from its start.
std::optional<CorpusStream> stream_files(std::span<const nn::Path> files,
                                         std::shared_ptr<const DocumentEncoder> encoder, int64_t block_bytes);

}  // namespace weft::train
