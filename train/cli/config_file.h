// Flags as a TOML file. A key is a flag's name without its dashes in front, as in `lora-rank = 16` or
// `lora_rank = 16`.
#pragma once

#include <string>

#include "weft/train/cli/flag_table.h"

namespace weft::train {

/// A key that is none of `rules`, or a value of the wrong form, is a FileError with its line.
Flags read_config_file(const nn::Path& path, const FlagRules& rules);

/// The text of a file with those of `flags` that a checkpoint would store.
std::string config_file_text(const Flags& flags, const FlagRules& rules);

}  // namespace weft::train
