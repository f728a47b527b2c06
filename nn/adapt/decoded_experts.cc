#include "weft/nn/adapt/decoded_experts.h"

#include <map>
#include <utility>

#include "weft/nn/adapt/adapt.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

/// Fills the origin's rows of `out`, which has the experts from `first` on.
void decode_origin(const Origin& origin, const Quantization& quantization, const WeightSource& source,
                   int64_t first, const Tensor& out) {
  const Tensor rows = out.slice(1, origin.first_row, origin.first_row + origin.rows);
  const ops::PackedWeights packed =
      ops::empty_packed(quantization.scheme, rows.shape(), quantization.block, f16, out.device());
  for (const auto& [name, part] :
       {std::pair{".codes", packed.codes}, {".scales", packed.scales}, {".zeros", packed.zeros}}) {
    if (part.defined()) source(origin.module + name, part, first * part.elements() / out.size(0));
  }
  ops::decode_into(packed, 0, 0, rows);
}

}  // namespace

WeightSource with_decoded_experts(const ModelConfig& config, WeightSource packed) {
  if (!config.adaptation.experts) return packed;
  std::map<std::string, std::vector<Origin>> parts;
  for (Origin& origin : origins(config).packed) parts[origin.weight].push_back(std::move(origin));
  return [quantization = *config.adaptation.experts, parts = std::move(parts), packed = std::move(packed)](
             const std::string& name, const Tensor& out, int64_t offset) {
    const auto found = parts.find(name);
    if (found == parts.end()) return packed(name, out, offset);
    Shape shape = found->second.front().whole;
    const int64_t each = shape[1] * shape[2];
    int64_t first = 0;
    // NF4's blocks may run across experts.
    if (quantization.scheme != ops::Scheme::nf4 || each % quantization.block == 0) {
      first = offset / each;
      shape[0] = ceil_div(offset + out.elements(), each) - first;
    }
    const bool is_whole = element_count(shape) == out.elements();
    const Tensor experts = is_whole ? out.reshape(shape) : Tensor::empty(shape, out.dtype(), out.device());
    for (const Origin& origin : found->second) decode_origin(origin, quantization, packed, first, experts);
    if (!is_whole) copy_elements(experts, offset - first * each, out);
  };
}

}  // namespace weft::nn
