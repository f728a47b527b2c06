#include "weft/train/run_notes.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/saved_config.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

using distributed::CheckpointNotes;

/// Notes are UTF-8. Other bytes get one more note, under this prefix, with C's escapes.
constexpr const char* kEscaped = "escaped:";
constexpr const char* kBestStep = "best_step";
constexpr const char* kBestLoss = "best_loss";
/// Fields of a config that saving a model rewrites, and that change no result.
constexpr std::array kIncidental{"architectures",
                                 "dtype",
                                 "torch_dtype",
                                 "transformers_version",
                                 "num_nextn_predict_layers",
                                 "num_mtp_layers",
                                 "mtp_num_hidden_layers"};

/// Also within the text model's own config.
std::string first_change(const nn::Json& one, const nn::Json& other) {
  for (const nn::Json& config : {one, other}) {
    for (const std::string& key : config.keys()) {
      if (one[key] == other[key] || std::ranges::count(kIncidental, key) > 0) continue;
      if (key != nn::kTextConfig || !one[key].present() || !other[key].present()) return key;
      if (const std::string field = first_change(one[key], other[key]); !field.empty())
        return key + "." + field;
    }
  }
  return "";
}

}  // namespace

std::string read_note(const CheckpointNotes& notes, const std::string& key) {
  std::string bytes;
  if (notes.contains(kEscaped + key) && absl::CUnescape(notes.at(kEscaped + key), &bytes)) return bytes;
  return notes.contains(key) ? notes.at(key) : "";
}

void write_note(CheckpointNotes& notes, const std::string& key, const std::string& bytes) {
  notes[key] = bytes;
  if (utf8::find_invalid(bytes) != std::string::npos) notes[kEscaped + key] = absl::CEscape(bytes);
}

std::vector<std::string> read_list_note(const CheckpointNotes& notes, const std::string& key) {
  if (!notes.contains(key)) return {};
  return absl::StrSplit(read_note(notes, key), '\0');
}

void write_list_note(CheckpointNotes& notes, const std::string& key, const std::vector<std::string>& values) {
  if (!values.empty()) write_note(notes, key, absl::StrJoin(values, std::string(1, '\0')));
}

std::optional<BestStep> BestStep::read(const CheckpointNotes& notes) {
  BestStep best;
  const bool is_noted = absl::SimpleAtoi(read_note(notes, kBestStep), &best.step) &&
                        absl::SimpleAtod(read_note(notes, kBestLoss), &best.loss);
  return is_noted ? std::optional(best) : std::nullopt;
}

void BestStep::write(CheckpointNotes& notes) const {
  notes[kBestStep] = std::to_string(step);
  notes[kBestLoss] = absl::StrFormat("%.17g", loss);
}

nn::Json config_of(const distributed::Checkpoint& checkpoint) {
  if (!checkpoint.notes().contains(kConfigNote))
    throw FileError(checkpoint.path().string() +
                    " was not written by weft train: it has no config and no flags");
  return nn::Json::parse(checkpoint.notes().at(kConfigNote), checkpoint.path().string());
}

std::string config_change(const nn::Json& one, const nn::Json& other) {
  return first_change(nn::with_adaptation(one, {}), nn::with_adaptation(other, {}));
}

std::string base_change(const nn::Json& one, const nn::Json& other) {
  const auto lasting = [](const nn::Json& config) {
    return nn::with_text_field(config, "vocab_size", "null").without(nn::kSeqField);
  };
  return config_change(lasting(one), lasting(other));
}

}  // namespace weft::train
