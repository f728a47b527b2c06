#include "weft/nn/adapt/packed_parameters.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/nn/layers/parameter_spec.h"

namespace weft::nn {
namespace {

/// `packed` is [E, K or its groups, N or its words].
Split split_awq(const Split& floats, const Tensor& packed) {
  const bool by_outputs = floats.dimension == 1;
  const int dimension = by_outputs ? 2 : 1;
  const int64_t width = floats.sections.front();
  const int64_t units = packed.size(dimension);
  return {dimension,
          {units},
          {units,
           absl::StrCat("the experts' ", width, by_outputs ? " outputs" : " inputs",
                        " without cutting an AWQ ", by_outputs ? "word" : "group", " of ", width / units)}};
}

/// `packed` is [E, an expert's bytes or blocks] in row-major order, unless blocks run across experts.
Split split_nf4(const Split& floats, const Tensor& packed, int64_t rows) {
  const int64_t sections = floats.dimension == 1 ? std::ssize(floats.sections) : rows;
  const int64_t each = packed.rank() == 2 && packed.size(1) % sections == 0 ? packed.size(1) / sections : 1;
  return {1, {each}, {each, floats.units.description + " without cutting an NF4 block"}};
}

/// `packed` has the dimensions of the floats, and `rows` of theirs.
Split split_grid(const Split& floats, const Tensor& packed, int64_t rows, const Quantization& quantization) {
  const auto [scheme, block] = quantization;
  const int64_t width = floats.sections.front();
  const int64_t sections = floats.dimension == 1 ? rows / width : 1;
  return {floats.dimension,
          {packed.size(floats.dimension) / sections},
          {width % block == 0 ? width / block : 1,
           absl::StrCat(floats.units.description, " without cutting an ",
                        absl::AsciiStrToUpper(scheme_name(scheme)), " block of ", block)}};
}

Split split_packed(const Split& floats, const Tensor& packed, int64_t rows,
                   const Quantization& quantization) {
  if (quantization.scheme == ops::Scheme::awq) return split_awq(floats, packed);
  if (quantization.scheme == ops::Scheme::nf4) return split_nf4(floats, packed, rows);
  return split_grid(floats, packed, rows, quantization);
}

void refuse_to_draw(const Tensor& /*out*/, int64_t /*offset*/, uint64_t /*seed*/) {
  throw ValueError("quantized experts are made from float weights: use model_weights");
}

}  // namespace

PackedParameters::PackedParameters(const Quantization& quantization, const Parameter& floats, int64_t rows)
    : quantization(quantization) {
  const Tensor& whole = floats.value();
  const ops::PackedWeights declared =
      ops::empty_packed(quantization.scheme, {whole.size(0), rows, whole.size(2)}, quantization.block, f16,
                        whole.device(), Tensor::unbacked);
  const Split& split = floats.spec().tensor_split.value();
  const auto frozen = [&](const Tensor& part) {
    ParameterSpec spec{.role = Role::matrix,
                       .initializer = refuse_to_draw,
                       .tensor_split = split_packed(split, part, rows, quantization),
                       .expert_split = floats.spec().expert_split};
    if (part.rank() == 1)
      spec.expert_split = {.units = {1, "experts whose blocks run from one expert into the next"}};
    return Parameter::quantized(part, scheme_name(quantization.scheme)).with_spec(spec);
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

bool PackedParameters::joins_gate_and_up(const Quantization& quantization, int64_t width) {
  return quantization.scheme == ops::Scheme::fp8 ? width % quantization.block == 0
                                                 : quantization.scheme != ops::Scheme::awq;
}

int64_t PackedParameters::capacity() const {
  return (quantization.scheme == ops::Scheme::fp8 ? 1 : 2) * static_cast<int64_t>(codes.value().bytes());
}

ops::PackedWeights PackedParameters::weights(const Shape& shape) const {
  return {quantization.scheme, shape, quantization.block, codes.value(), scales.value(), zeros.value()};
}

}  // namespace weft::nn
