#include "weft/nn/adapt/packed_parameters.h"

namespace weft::nn {

PackedParameters::PackedParameters(const Quantization& quantization, const Shape& shape, Device device)
    : quantization(quantization) {
  const ops::PackedWeights declared =
      ops::empty_packed(quantization.scheme, shape, quantization.block, f16, device, Tensor::unbacked);
  const auto frozen = [&](const Tensor& part) {
    return Parameter::quantized(part, scheme_name(quantization.scheme));
  };
  codes = frozen(declared.codes);
  scales = frozen(declared.scales);
  if (declared.zeros.defined()) zeros = frozen(declared.zeros);
}

void PackedParameters::members(const Visitor& visit) {
  visit("codes", codes);
  visit("scales", scales);
  if (zeros.value().defined()) visit("zeros", zeros);
}

int64_t PackedParameters::capacity() const { return 2 * static_cast<int64_t>(codes.value().bytes()); }

ops::PackedWeights PackedParameters::weights(const Shape& shape) const {
  return {quantization.scheme, shape, quantization.block, codes.value(), scales.value(), zeros.value()};
}

}  // namespace weft::nn
