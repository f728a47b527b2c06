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

  /// `text` is valid UTF-8. If it `continues` another, nothing is put before it.
  [[nodiscard]] std::string apply(std::string_view text, bool continues = false) const;

 private:
  struct Step {
    std::function<std::string(std::string)> apply;
    bool prepends;
  };

  std::vector<Step> steps_;
};

}  // namespace weft::train
