// One tensor of a Hugging Face folder, in whatever form the folder holds it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/nn/io/safetensors_folder.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::nn {

/// The names that the scales of FP8 or FP4 codes may have. transformers writes the first.
std::vector<std::string> scale_names(const std::string& codes);
/// AutoAWQ's name for one of a matrix's tensors, such as "qweight".
std::string awq_name(const std::string& matrix, const char* tensor);

/// Whether the folder has the tensor, or what AWQ made of it.
bool holds(const SafetensorsFolder& files, const std::string& name);

/// A quantized matrix is decoded as it is read: block-scaled FP8, FP4 with a scale for each 32, or AWQ. The
/// dtypes and shapes of its tensors tell which it is, and the size of its blocks.
class StoredTensor {
 public:
  enum class Decodes : uint8_t { no, yes };

  /// A tensor that is missing, or scales that do not fit their codes, are a FileError. `files` must outlast
  /// this.
  StoredTensor(const SafetensorsFolder& files, const std::string& name, Decodes decodes);

  /// These are f32 and the matrix's if it is decoded.
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] bool is_decoded() const { return packed_.has_value(); }
  /// The folder's tensors that it is made of: the codes, and then any scales and zero points.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  /// Fills the vector `out` with the elements from `offset` on.
  void read(int64_t offset, const Tensor& out) const;

 private:
  void find_scaled();
  void find_awq();
  [[noreturn]] void refuse_scales() const;

  const SafetensorsFolder* files_;
  std::vector<std::string> names_;
  DType dtype_ = f32;
  Shape shape_;
  /// Of one matrix, without tensors.
  std::optional<ops::PackedWeights> packed_;
};

}  // namespace weft::nn
