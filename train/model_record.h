#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>

#include "weft/nn/io/path.h"

namespace weft::train {

/// What a run notes beside the model that it saves, so that the next one knows how old that is, and which
/// files it may replace.
struct ModelRecord {
  /// None if `folder` has none.
  static std::optional<ModelRecord> read(const nn::Path& folder);
  /// Weft 0.1 wrote no record, so its files are known by their names.
  static ModelRecord of_first_release(const nn::Path& folder, int64_t step);

  void write(const nn::Path& folder) const;
  /// Whether the run wrote the entry of this name.
  [[nodiscard]] bool lists(const std::string& name) const;

  /// The steps that the run had made. It is 0 once another run has begun in the same folder.
  int64_t step = 0;
  std::set<std::string> files;
};

}  // namespace weft::train
