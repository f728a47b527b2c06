#include "weft/ops/quant/packed_weights.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <tuple>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/quant/check_packed.h"
#include "weft/ops/quant/codec.h"

namespace weft::ops {
namespace {

constexpr int64_t kCodesPerWord = 8;

void check_sizes(const Check& check, std::string_view name, const PackedWeights& w) {
  const auto refuse = [&](const auto&... need) {
    throw ShapeError(check.message(
        absl::StrCat(std::string(name), " has shape ", to_string(w.shape), ", needs ", need...)));
  };
  if (w.shape.size() != 3 || std::ranges::min(w.shape) < 1) refuse("three positive sizes");
  const auto require_block = [&](bool fits, const char* need) {
    if (fits && w.block > 0) return;
    throw ValueError(
        check.message(absl::StrCat(std::string(name), " has blocks of ", w.block, ", needs ", need)));
  };
  switch (w.scheme) {
    case Scheme::nf4: return require_block(w.block % 2 == 0, "a positive even size");
    case Scheme::fp8:
      return require_block(std::has_single_bit(static_cast<uint64_t>(w.block)), "a power of two for FP8");
    case Scheme::mxfp4:
      require_block(w.block == kMxfp4Block, "32 for MXFP4");
      if (w.inputs() % w.block != 0) refuse("a multiple of 32 inputs for MXFP4");
      return;
    case Scheme::awq:
      require_block(true, "a positive size");
      if (w.inputs() % w.block != 0) refuse("AWQ's group of ", w.block, " to divide the inputs");
      if (w.outputs() % kCodesPerWord != 0) refuse("a multiple of 8 outputs for AWQ");
  }
}

/// A tensor of FP8 or MXFP4, which has the weights' dimensions.
struct GridTensor {
  Tensor PackedWeights::* member;
  const char* name;
  DType dtype;
  /// How many weights one element stands for, along each dimension.
  Shape steps;

  [[nodiscard]] Shape shape_for(const PackedWeights& w) const {
    return {w.experts(), ceil_div(w.outputs(), steps[1]), ceil_div(w.inputs(), steps[2])};
  }
};

bool is_grid(Scheme scheme) { return scheme == Scheme::fp8 || scheme == Scheme::mxfp4; }

std::array<GridTensor, 2> grid_tensors(const PackedWeights& w) {
  const bool is_fp8 = w.scheme == Scheme::fp8;
  return {{{&PackedWeights::codes, "codes", is_fp8 ? e4m3 : u8, {1, 1, is_fp8 ? 1 : 2}},
           {&PackedWeights::scales, "scales", is_fp8 ? f32 : u8, {1, is_fp8 ? w.block : 1, w.block}}}};
}

/// Of a tensor with one element for each `values` weights.
Shape nf4_shape(const PackedWeights& w, int64_t values) {
  const int64_t each = w.outputs() * w.inputs();
  return each % w.block == 0 ? Shape{w.experts(), each / values}
                             : Shape{ceil_div(w.experts() * each, values)};
}

void check_cut(const PackedWeights& w, int dimension, int64_t position, int64_t unit, std::string_view what) {
  if (position % unit == 0 || position == w.shape[dimension]) return;
  throw ShapeError(absl::StrCat("slice: a cut at ", position, " in dimension ", dimension, " of ",
                                scheme_name(w.scheme), " weights ", to_string(w.shape), " goes through ",
                                std::string(what)));
}

}  // namespace

std::string scheme_name(Scheme scheme) {
  switch (scheme) {
    case Scheme::nf4: return "nf4";
    case Scheme::awq: return "awq";
    case Scheme::fp8: return "fp8";
    case Scheme::mxfp4: return "mxfp4";
  }
  throw InternalError("scheme_name: no such scheme");
}

size_t PackedWeights::bytes() const {
  size_t total = 0;
  for (const Tensor* part : {&codes, &scales, &zeros, &bias}) total += part->defined() ? part->bytes() : 0;
  return total;
}

PackedWeights empty_packed(Scheme scheme, const Shape& shape, int64_t block, DType scale_dtype, Device device,
                           Allocate allocate) {
  PackedWeights w{.scheme = scheme, .shape = shape, .block = block};
  check_sizes(Check(scheme_name(scheme)), "the weight", w);
  const auto [e, n, k] = std::tuple(w.experts(), w.outputs(), w.inputs());
  if (scheme == Scheme::awq) {
    w.codes = allocate({e, k, n / kCodesPerWord}, i32, device);
    w.zeros = allocate({e, k / block, n / kCodesPerWord}, i32, device);
    w.scales = allocate({e, k / block, n}, scale_dtype, device);
    return w;
  }
  if (is_grid(scheme)) {
    for (const GridTensor& each : grid_tensors(w))
      w.*each.member = allocate(each.shape_for(w), each.dtype, device);
    return w;
  }
  w.codes = allocate(nf4_shape(w, 2), u8, device);
  w.scales = allocate(nf4_shape(w, block), f32, device);
  return w;
}

PackedWeights slice(const PackedWeights& weights, int dimension, int64_t begin, int64_t end) {
  Check check("slice");
  check_packed(check, "weights", weights);
  check.within("dimension", dimension, 0, 2);
  if (begin < 0 || begin >= end || end > weights.shape[dimension]) {
    throw ShapeError(check.message(absl::StrCat("[", begin, ", ", end, ") is no part of dimension ",
                                                dimension, " of ", to_string(weights.shape))));
  }
  PackedWeights part = weights;
  part.shape[dimension] = end - begin;
  const auto cut = [&](Tensor& tensor, int axis, int64_t step, int64_t per_element) {
    tensor = contiguous(tensor.slice(axis, begin * step / per_element, ceil_div(end * step, per_element)));
  };
  const auto need_multiples = [&](int64_t unit, std::string_view what) {
    for (const int64_t position : {begin, end}) check_cut(weights, dimension, position, unit, what);
  };
  const std::string block =
      absl::StrCat(weights.scheme == Scheme::awq ? "a group of " : "a block of ", weights.block);

  if (is_grid(weights.scheme)) {
    const std::array tensors = grid_tensors(weights);
    need_multiples(tensors.back().steps[dimension], block);
    for (const GridTensor& each : tensors) cut(part.*each.member, dimension, 1, each.steps[dimension]);
    return part;
  }

  if (weights.scheme == Scheme::awq) {
    if (dimension > 0)
      need_multiples(dimension == 1 ? kCodesPerWord : weights.block, dimension == 1 ? "a word of 8" : block);
    const int axis = dimension == 0 ? 0 : 3 - dimension;
    const int64_t word = dimension == 1 ? kCodesPerWord : 1;
    const int64_t group = dimension == 2 ? weights.block : 1;
    cut(part.codes, axis, 1, word);
    cut(part.zeros, axis, 1, word * group);
    cut(part.scales, axis, 1, group);
    if (part.bias.defined() && dimension < 2) cut(part.bias, dimension, 1, 1);
    if (dimension == 2 && begin > 0) part.bias = {};
    return part;
  }

  // The flat values are `runs` runs, and the same range is taken from each.
  const auto at = weights.shape.begin() + dimension;
  const int64_t runs = element_count(Shape(weights.shape.begin(), at));
  const int64_t step = element_count(Shape(at + 1, weights.shape.end()));
  if (runs > 1 && *at * step % weights.block != 0) {
    throw ShapeError(check.message(absl::StrCat("any cut in dimension ", dimension, " of nf4 weights ",
                                                to_string(weights.shape), " goes through ", block)));
  }
  need_multiples(weights.block / std::gcd(step, weights.block), block);
  for (auto [tensor, values] : {std::pair(&part.codes, int64_t{2}), std::pair(&part.scales, weights.block)}) {
    *tensor = tensor->reshape({runs, -1});
    cut(*tensor, 1, step, values);
    *tensor = tensor->reshape(nf4_shape(part, values));
  }
  return part;
}

void check_packed(Check& check, std::string_view name, const PackedWeights& weights) {
  check_sizes(check, name, weights);
  const auto [e, n, k] = std::tuple(weights.experts(), weights.outputs(), weights.inputs());
  if (weights.scheme == Scheme::awq) {
    check.tensor("codes", weights.codes, {e, k, n / kCodesPerWord}, i32);
    check.tensor("zeros", weights.zeros, {e, k / weights.block, n / kCodesPerWord}, i32);
    check.floats("scales", weights.scales, {e, k / weights.block, n});
    if (weights.bias.defined()) check.tensor("bias", weights.bias, {e, n}, weights.scales.dtype());
    return;
  }
  if (is_grid(weights.scheme)) {
    for (const GridTensor& each : grid_tensors(weights))
      check.tensor(each.name, weights.*each.member, each.shape_for(weights), each.dtype);
  } else {
    check.tensor("codes", check.flat("codes", weights.codes), {ceil_div(e * n * k, int64_t{2})}, u8);
    check.tensor("scales", check.flat("scales", weights.scales), {ceil_div(e * n * k, weights.block)}, f32);
  }
  if (weights.zeros.defined() || weights.bias.defined()) {
    throw ValueError(check.message(absl::StrCat(std::string(name), " is ", scheme_name(weights.scheme),
                                                ", which has neither zeros nor a bias")));
  }
}

}  // namespace weft::ops
