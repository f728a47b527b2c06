#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/json.h"

namespace weft::train {

/// The `normalizer` of a tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(const nn::Json& normalizer);

  /// `text` is valid UTF-8.
  [[nodiscard]] std::string apply(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string)>> steps_;
};

}  // namespace weft::train
