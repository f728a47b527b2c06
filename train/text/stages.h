#pragma once

#include <string>
#include <vector>

#include "weft/nn/io/json.h"

namespace weft::train {

/// A part of tokenizer.json as the stages that it stands for: none if it is absent, and those under `list`
/// if it is a Sequence.
inline std::vector<nn::Json> stages(const nn::Json& part, const std::string& list) {
  constexpr size_t kMaxStages = 64;
  if (!part.present()) return {};
  if (part["type"].string() != "Sequence") return {part};
  std::vector<nn::Json> all;
  for (const nn::Json& item : part[list].items()) {
    for (const nn::Json& stage : stages(item, list)) all.push_back(stage);
    if (all.size() > kMaxStages) part.refuse("which has more than 64 steps");
  }
  return all;
}

}  // namespace weft::train
