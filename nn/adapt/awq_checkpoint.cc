#include "weft/nn/adapt/awq_checkpoint.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <utility>

#include "weft/nn/adapt/adapt.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/pretrained.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

/// AutoAWQ's name for one of a matrix's tensors, such as "qweight".
std::string awq_name(const Piece& matrix, const char* tensor) {
  return std::string(absl::StripSuffix(matrix.name, "weight")) + tensor;
}

std::map<std::string, Tensor> tensors_of(const Piece& piece, const ops::PackedWeights& packed) {
  return {{awq_name(piece, "qweight"), packed.codes},
          {awq_name(piece, "qzeros"), packed.zeros},
          {awq_name(piece, "scales"), packed.scales}};
}

/// Names one of a packed projection's tensors expert by expert, if the family has a tensor for each expert.
void spell_by_expert(const Origin& origin, const char* tensor, Weight& weight) {
  const auto matrices = std::ranges::find(origin.spellings, Shape{origin.rows, origin.whole[2]},
                                          [](const Spelling& each) { return each[0].shape; });
  if (matrices == origin.spellings.end()) return;
  Spelling pieces;
  for (int64_t i = origin.first_row / origin.rows; i < std::ssize(*matrices);
       i += origin.whole[1] / origin.rows)
    pieces.push_back({awq_name((*matrices)[i], tensor), {weight.shape[1], weight.shape[2]}});
  weight.spellings = {pieces};
}

ops::PackedWeights declare(const Piece& piece, int64_t group, Device device, ops::Allocate allocate) {
  return ops::empty_packed(ops::Scheme::awq, {1, piece.shape[0], piece.shape[1]}, group, f16, device,
                           allocate);
}

Weight as_weight(const Piece& piece, DType dtype) {
  return {.name = piece.name, .shape = piece.shape, .dtype = dtype, .spellings = {{piece}}};
}

}  // namespace

void spell_awq_experts(const ModelConfig& config, std::vector<Weight>& weights) {
  if (!config.adaptation.experts || config.adaptation.experts->scheme != ops::Scheme::awq) return;
  std::map<std::string, Weight*> by_name;
  for (Weight& weight : weights) by_name[weight.name] = &weight;
  for (const Origin& origin : origins(config).packed) {
    spell_by_expert(origin, "qweight", *by_name.at(origin.module + ".codes"));
    spell_by_expert(origin, "qzeros", *by_name.at(origin.module + ".zeros"));
    spell_by_expert(origin, "scales", *by_name.at(origin.module + ".scales"));
  }
}

WeightSource awq_checkpoint_weights(const ModelConfig& config, const Path& folder) {
  const SafetensorsFolder files(folder);
  const int64_t group = config.adaptation.experts.value().block;
  const auto is_packed = [files](const Piece& piece) {
    return piece.shape.size() == 2 && piece.name.ends_with(".weight") &&
           files.contains(awq_name(piece, "qweight"));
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
