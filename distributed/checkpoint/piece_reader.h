#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "weft/distributed/checkpoint/manifest.h"
#include "weft/nn/io/safetensors.h"

namespace weft::distributed {

/// Where the elements of one piece of one buffer lie in a checkpoint's mapped files.
class StoredPiece {
 public:
  /// Bytes that follow each other in a file and in the piece, where they start at `offset`.
  struct Part {
    std::span<const std::byte> bytes;
    size_t offset;
    /// Whose file holds them.
    int rank;
  };

  StoredPiece(Shape shape, DType dtype, std::vector<Part> parts)
      : shape_(std::move(shape)), dtype_(dtype), parts_(std::move(parts)) {}

  /// Overwrites a tensor of the piece's shape and dtype, with zeros for padding.
  void copy_to(const Tensor& out) const;
  [[nodiscard]] Tensor load(Device device) const;

 private:
  Shape shape_;
  DType dtype_;
  std::vector<Part> parts_;
};

/// Finds any piece of a saved parameter among the pieces that were saved. It opens only the files that hold
/// a part of it, and must outlive what it finds.
class PieceReader {
 public:
  PieceReader(nn::Path folder, const MeshShape& saved_mesh) : folder_(std::move(folder)), mesh_(saved_mesh) {}

  /// The files are checked here, so that a wrong shape in the manifest allocates nothing.
  StoredPiece find(const SavedParameter& saved, const std::string& buffer, const Piece& wanted);

 private:
  /// All that `rank` has stored of a buffer, which is its piece `held`.
  std::span<const std::byte> stored_bytes(const SavedParameter& saved, const std::string& buffer, int rank,
                                          const Piece& held);

  nn::Path folder_;
  MeshShape mesh_;
  std::map<std::string, nn::SafetensorsFile> files_;
};

}  // namespace weft::distributed
