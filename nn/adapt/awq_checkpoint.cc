#include "weft/nn/adapt/awq_checkpoint.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <utility>

#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/pretrained.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

/// AutoAWQ's names for a matrix's tensors.
std::map<std::string, Tensor> tensors_of(const Piece& piece, const ops::PackedWeights& packed) {
  const std::string stem(absl::StripSuffix(piece.name, "weight"));
  return {
      {stem + "qweight", packed.codes}, {stem + "qzeros", packed.zeros}, {stem + "scales", packed.scales}};
}

ops::PackedWeights declare(const Piece& piece, int64_t group, Device device, ops::Allocate allocate) {
  return ops::empty_packed(ops::Scheme::awq, {1, piece.shape[0], piece.shape[1]}, group, f16, device,
                           allocate);
}

Weight as_weight(const Piece& piece, DType dtype) {
  return {.name = piece.name, .shape = piece.shape, .dtype = dtype, .spellings = {{piece}}};
}

}  // namespace

WeightSource awq_checkpoint_weights(const ModelConfig& config, const Path& folder) {
  const SafetensorsFolder files(folder);
  const int64_t group = config.adaptation.experts.value().block;
  const auto is_packed = [files](const Piece& piece) {
    return piece.shape.size() == 2 && piece.name.ends_with(".weight") &&
           files.contains(std::string(absl::StripSuffix(piece.name, "weight")) + "qweight");
  };

  // Each tensor of a weight that has packed pieces becomes a weight of its own.
  std::vector<Weight> stored;
  std::map<std::string, Weight> assembled;
  for (Weight& weight : config.weights()) {
    if (std::ranges::none_of(weight.spellings[0], is_packed)) {
      stored.push_back(std::move(weight));
      continue;
    }
    for (const Piece& piece : weight.spellings[0]) {
      if (!is_packed(piece)) {
        stored.push_back(as_weight(piece, f32));
        continue;
      }
      for (const auto& [name, tensor] :
           tensors_of(piece, declare(piece, group, Device::interpreter(), Tensor::unbacked)))
        stored.push_back(as_weight({name, {tensor.size(1), tensor.size(2)}}, tensor.dtype()));
    }
    assembled[weight.name] = weight;
  }

  return [=, read = checkpoint_weights(config, std::move(stored), folder)](
             const std::string& name, const Tensor& out, int64_t offset) {
    const auto found = assembled.find(name);
    if (found == assembled.end()) return read(name, out, offset);
    const Tensor whole = Tensor::empty(found->second.shape, out.dtype(), out.device());
    int64_t end = 0;
    for (const Piece& piece : found->second.spellings[0]) {
      const Tensor rows = whole.slice(0, end, end + piece.shape[0]);
      end += piece.shape[0];
      if (!is_packed(piece)) {
        read(piece.name, rows, 0);
        continue;
      }
      const ops::PackedWeights packed = declare(piece, group, out.device(), Tensor::empty);
      for (const auto& [part, tensor] : tensors_of(piece, packed)) read(part, tensor, 0);
      ops::decode_into(packed, 0, 0, rows.unsqueeze(0));
    }
    copy_elements(whole, offset, out);
  };
}

}  // namespace weft::nn
