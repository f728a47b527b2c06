// What `weft train` notes in its checkpoints, besides the step. docs/formats.md lists the keys.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/nn/io/json.h"

namespace weft::train {

inline constexpr const char* kAddedTokensNote = "added_tokens";
/// The folder that has the tensors which the run carries over, if there are any.
inline constexpr const char* kCarriedNote = "carried";
inline constexpr const char* kConfigNote = "config";
inline constexpr const char* kDataNote = "data";
/// `Tokenizer::Options::encoding`. A checkpoint without it has version 1.
inline constexpr const char* kEncodingNote = "encoding";
inline constexpr const char* kGenerationConfigNote = "generation_config";
inline constexpr const char* kHeldOutNote = "held_out";
/// Of a DPO run: see `reference_fingerprint`.
inline constexpr const char* kReferenceNote = "reference";
inline constexpr const char* kTokenizerNote = "tokenizer";

/// These keep any bytes, such as a path that is not UTF-8. An absent note reads as "".
std::string read_note(const distributed::CheckpointNotes& notes, const std::string& key);
void write_note(distributed::CheckpointNotes& notes, const std::string& key, const std::string& bytes);

/// The same for several values, none of which holds a NUL. An empty list needs no note.
std::vector<std::string> read_list_note(const distributed::CheckpointNotes& notes, const std::string& key);
void write_list_note(distributed::CheckpointNotes& notes, const std::string& key,
                     const std::vector<std::string>& values);

/// The checkpoint with the least held-out loss so far, under --keep-best.
struct BestStep {
  static std::optional<BestStep> read(const distributed::CheckpointNotes& notes);
  void write(distributed::CheckpointNotes& notes) const;

  int64_t step = 0;
  double loss = 0;
};

/// The config.json of the run that wrote it. Throws if that was no run of `weft train`.
nn::Json config_of(const distributed::Checkpoint& checkpoint);

/// The first field in which two configs describe different models, or "". Their adaptations do not count.
std::string config_change(const nn::Json& one, const nn::Json& other);
/// The same, but a run may have given one of them more tokens and a longer context.
std::string base_change(const nn::Json& one, const nn::Json& other);

}  // namespace weft::train
