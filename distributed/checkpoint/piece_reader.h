#pragma once

#include <map>
#include <string>
#include <utility>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/nn/io/safetensors.h"

namespace weft::distributed {

/// Puts any piece of a saved parameter together from the pieces that were saved. It opens only the files
/// that hold a part of it.
class PieceReader {
 public:
  PieceReader(nn::Path folder, const MeshShape& saved_mesh) : folder_(std::move(folder)), mesh_(saved_mesh) {}

  /// The buffers that `saved` lists, on the CPU, each of `wanted`'s shape and with zeros for padding.
  Buffers read(const SavedParameter& saved, const Piece& wanted);

 private:
  /// One rank's buffers, flat, where they lie in its file.
  Buffers mapped(const SavedParameter& saved, int rank);

  nn::Path folder_;
  MeshShape mesh_;
  std::map<std::string, nn::SafetensorsFile> files_;
};

}  // namespace weft::distributed
