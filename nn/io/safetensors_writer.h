#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors.h"

namespace weft::nn {

/// Writes a file whose tensors are declared first, so that their values can come one at a time.
class SafetensorsWriter {
 public:
  struct Declaration {
    std::string name;
    DType dtype;
    Shape shape;
  };

  /// The format allows no gaps, so the tensors are aligned only if those with wider elements come first.
  SafetensorsWriter(const Path& path, const std::vector<Declaration>& tensors, Metadata metadata = {});

  /// The next one or more of the declared tensors.
  void write(const Tensor& values);
  /// Only now does the file appear.
  void commit();

 private:
  StagedFile file_;
  size_t declared_bytes_ = 0;
  size_t written_bytes_ = 0;
};

}  // namespace weft::nn
