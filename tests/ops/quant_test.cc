#include <cmath>
#include <limits>

#include "weft/nn/io/safetensors.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/quant/codec.h"
#include "weft/ops/quant/packed_experts.h"
#include "weft/tests/ops/common.h"
#include "weft/tests/ops/reference.h"
#include "weft/tests/support/files.h"

namespace weft::test {
namespace {

using ops::PackedWeights;
using ops::Scheme;
using testing::HasSubstr;
using Path = ops::Decoding::Path;

/// What bitsandbytes and AutoAWQ made: see make_packed.py.
Tensor stored(const std::string& name, Device device) {
  return nn::SafetensorsFile(test_data("packed.safetensors")).load(name, device);
}

TEST_P(EveryBackend, Nf4AgreesWithBitsandbytes) {
  for (const std::string name : {"nf4.", "nf4_odd."}) {
    const PackedWeights packed = ops::encode_nf4(stored(name + "weights", device()));
    EXPECT_EQ(packed.codes.to_bytes(), stored(name + "codes", device()).to_bytes()) << name;
    EXPECT_EQ(packed.scales.to_floats(), stored(name + "scales", device()).to_floats()) << name;
    EXPECT_THAT(ops::decode(packed, f32), IsExactly(stored(name + "decoded", device()))) << name;
  }
}

TEST_P(EveryBackend, AwqAgreesWithAutoAwq) {
  const PackedWeights theirs{Scheme::awq,
                             {1, 32, 64},
                             32,
                             stored("awq.qweight", device()),
                             stored("awq.scales", device()),
                             stored("awq.qzeros", device())};
  EXPECT_THAT(ops::decode(theirs, f32), IsExactly(stored("awq.decoded", device())));
  // AutoAWQ rounds the weights before it rounds the scales.
  const PackedWeights ours = ops::encode_awq(stored("awq.weights", device()), 32, f32);
  EXPECT_EQ(ours.codes.to_bytes(), theirs.codes.to_bytes());
  EXPECT_EQ(ours.zeros.to_bytes(), theirs.zeros.to_bytes());
  EXPECT_THAT(ops::cast(ours.scales, f16), IsExactly(theirs.scales));
}

TEST_P(EveryBackend, Nf4DoesNotReadPastAShortLastBlock) {
  Array values = Array::filled({1, 1, 65}, 1);
  values(0, 0, 64) = -0.5;
  const PackedWeights packed = ops::encode_nf4(values.to(device()));
  std::vector<int64_t> bytes(33, 0xFF);
  bytes.back() = 0x07;
  EXPECT_EQ(packed.codes.to_integers(), bytes);
  EXPECT_EQ(packed.scales.to_floats(), (std::vector{1.0F, 0.5F}));
  EXPECT_THAT(ops::decode(packed, f32), IsExactly(values));
}

TEST(Nf4, TiesGoToTheLowerCodeAndZerosToSeven) {
  constexpr float kHalfway = 0.07958029955625534F / 2;
  const Array values({1, 2, 4}, {1, kHalfway, std::nextafter(kHalfway, 1.0F), -1, 0, 0, 0, 0});
  const PackedWeights packed = ops::encode_nf4(values.to(Device::interpreter()), 4);
  EXPECT_EQ(packed.codes.to_integers(), (std::vector<int64_t>{0xF7, 0x80, 0x77, 0x77}));
  EXPECT_EQ(packed.scales.to_floats(), (std::vector{1.0F, 0.0F}));
}

TEST(Awq, RoundsWithinHalfAStepEvenWhereAGroupHasOneSign) {
  Array values = randn({2, 8, 24}, Seed{1}, Device::interpreter());
  for (int64_t k = 0; k < 24; ++k) {
    values(0, 0, k) = 0;
    values(0, 1, k) = 5 + values(0, 1, k) / 4;
  }
  const PackedWeights packed = ops::encode_awq(values.to(Device::interpreter()), 12, f32);
  const Array decoded = ops::decode(packed, f32);
  const Array scales = packed.scales;
  for (int64_t i = 0; i < element_count(values.shape); ++i) {
    const double step = scales(i / 192, i % 24 / 12, i / 24 % 8);
    EXPECT_LE(std::abs(decoded.values[i] - values.values[i]), 0.5001 * step) << i;
  }
}

TEST_P(EveryBackend, Mxfp4RoundsToEvenAndClipsNothing) {
  Array values = Array::filled({1, 3, 32}, 0);
  const std::vector<double> first{6, -0.25, 0.75, 1.25, -1.75, 2.5, 3.5, 5, 0.26, -5.01};
  for (int64_t k = 0; k < std::ssize(first); ++k) values(0, 0, k) = first[k] / 8;
  values(0, 1, 31) = 6.01;
  const PackedWeights packed = ops::encode(values.to(device()), Scheme::mxfp4, 32);
  std::vector<int64_t> bytes{0x87, 0x22, 0x4C, 0x66, 0xF1};
  bytes.resize(48);
  bytes[31] = 0x50;
  EXPECT_EQ(packed.codes.to_integers(), bytes);
  EXPECT_EQ(packed.scales.to_integers(), (std::vector<int64_t>{124, 128, 1}));

  const std::vector<double> rounded{6, 0, 1, 1, -2, 2, 4, 4, 0.5, -6};
  for (int64_t k = 0; k < std::ssize(first); ++k) values(0, 0, k) = rounded[k] / 8;
  values(0, 1, 31) = 6;
  EXPECT_THAT(ops::decode(packed, f32), IsExactly(values));
}

TEST(Mxfp4, DecodesEveryCodeWhereverItsBytesLie) {
  const Device cpu = Device::cpu();
  const std::vector<double> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const Tensor bytes = ops::cast(random_integers({2, 3, 35}, 256, Seed{1}, cpu), u8).slice(2, 1, 33);
  const Array scales({2, 3, 2}, {100, 110, 120, 126, 127, 128, 130, 140, 150, 200, 250, 2});
  const Array codes = bytes;
  Array expected = Array::filled({2, 3, 64}, 0);
  for (int64_t i = 0; i < std::ssize(expected.values); ++i) {
    const int code = static_cast<int>(codes.values[i / 2]) >> (4 * (i % 2)) & 15;
    expected.values[i] = (code < 8 ? 1 : -1) * magnitudes[code % 8] * std::exp2(scales.values[i / 32] - 127);
  }
  const Tensor decoded = ops::decode({Scheme::mxfp4, expected.shape, 32, bytes, scales.to(cpu, u8)}, f32);
  EXPECT_THAT(decoded, IsExactly(expected));
  EXPECT_THAT(ops::decode(ops::encode(decoded, Scheme::mxfp4, 32), f32), IsExactly(expected));
}

TEST_P(EveryBackend, Fp8WeightsHaveAScaleForEachSquareWithShortOnesAtTheEdges) {
  const Array values = randn({2, 40, 70}, Seed{1}, Device::cpu());
  const PackedWeights packed = ops::encode(values.to(device()), Scheme::fp8, 32);
  const Array codes = packed.codes;
  const Array scales = packed.scales;
  const Array decoded = ops::decode(packed, f32);
  Array largest = Array::filled({2, 2, 3}, 0);
  for (int64_t i = 0; i < std::ssize(values.values); ++i) {
    const int64_t block = i / 2800 * 6 + i / 70 % 40 / 32 * 3 + i % 70 / 32;
    largest.values[block] = std::max(largest.values[block], std::abs(codes.values[i]));
    ASSERT_EQ(decoded.values[i], static_cast<float>(codes.values[i] * scales.values[block])) << i;
    // Half a step: of three bits of mantissa, or of the subnormals.
    ASSERT_LE(std::abs(decoded.values[i] - values.values[i]),
              std::max(std::abs(values.values[i]) / 16, scales.values[block] / 1000));
  }
  EXPECT_THAT(largest.values, testing::Each(448));
}

struct Format {
  Scheme scheme;
  int64_t block;
};

/// Made on the CPU, so that the tests of products compile only products for other devices.
struct Sample {
  PackedWeights packed;
  Tensor dense;

  Sample(const Format& format, const Shape& shape, uint32_t seed, DType dtype, Device device) {
    const Tensor values =
        randn(shape, Seed{seed}, Device::cpu(), f32, 1 / std::sqrt(static_cast<float>(shape[2])));
    packed = ops::encode(values, format.scheme, format.block);
    dense = ops::decode(packed, dtype);
    for (Tensor* part : {&packed.codes, &packed.scales, &packed.zeros}) {
      if (part->defined()) *part = part->to(device);
    }
  }
};

/// Both passes against the CPU's products with the decoded weights. The second of three experts has no rows.
void expect_products(const Format& format, DType dtype, int64_t rows, int64_t outputs, int64_t inputs,
                     const ops::Decoding& decoding, Device device) {
  SCOPED_TRACE(scheme_name(format.scheme) + " " + describe(dtype, {rows, outputs, inputs, format.block}));
  const Device cpu = Device::cpu();
  const Sample w(format, {3, outputs, inputs}, 1, dtype, device);
  const std::vector<int64_t> offsets{0, rows / 3, rows / 3, rows};
  const ops::RowGroups groups(integers(offsets, device), rows);
  const ops::RowGroups on_cpu(integers(offsets, cpu), rows);
  const Tensor sources = random_integers({rows}, 50, Seed{2}, cpu);
  const Tensor x = randn({50, inputs}, Seed{3}, cpu, dtype);
  const Tensor dy = randn({rows, outputs}, Seed{4}, cpu, dtype);
  const Tensor dense = ops::cast(w.dense, f32);
  EXPECT_THAT(ops::packed_matmul(x.to(device), w.packed, groups, sources.to(device), decoding),
              IsClose(ops::grouped_matmul(ops::cast(x, f32), dense.transposed(), on_cpu, sources),
                      tolerance(dtype, inputs)));
  EXPECT_THAT(ops::packed_matmul_backward(dy.to(device), w.packed, groups, {}, decoding),
              IsClose(ops::grouped_matmul(ops::cast(dy, f32), dense, on_cpu), tolerance(dtype, outputs)));
}

TEST_P(EveryBackend, FusedPackedProductsMatchDenseOnes) {
  expect_products({Scheme::awq, 128}, f16, 20, 160, 256, {Path::fused}, device());
  // A GPU's tile depends on the number of rows, and Hopper's tallest needs the most registers.
  const int64_t many = device().is_cuda() ? 1300 : 70;
  if (GetParam() == Backend::sm_80) return;
  expect_products({Scheme::awq, 128}, bf16, 20, 160, 256, {Path::fused}, device());
  expect_products({Scheme::nf4, 64}, bf16, many, 136, 256, {Path::fused}, device());
  expect_products({Scheme::awq, 128}, bf16, many, 160, 256, {Path::fused}, device());
  if (!is_gpu(GetParam())) return;
  for (const int64_t rows : {20, 100, 500, 30000}) {
    expect_products({Scheme::nf4, 64}, f16, rows, 384, 320, {Path::fused}, device());
    expect_products({Scheme::awq, 32}, bf16, rows, 136, 352, {Path::fused}, device());
  }
}

TEST_P(EveryBackend, FusedFp8AndMxfp4ProductsMatchDenseOnes) {
  // Neither width fills its last tile, and a row of MXFP4's scales has an odd number of bytes.
  for (const Format format : {Format{Scheme::fp8, 128}, Format{Scheme::mxfp4, 32}}) {
    expect_products(format, bf16, 20, 160, 288, {Path::fused}, device());
    if (device().is_cuda()) expect_products(format, bf16, 1300, 160, 288, {Path::fused}, device());
    if (!is_gpu(GetParam())) continue;
    for (const int64_t rows : {100, 500, 30000})
      expect_products(format, f16, rows, 384, 512, {Path::fused}, device());
  }
  if (GetParam() != Backend::sm_80)
    expect_products({Scheme::fp8, 16}, f16, 20, 21, 37, {Path::fused}, device());
}

TEST_P(EveryBackend, FusedPackedProductsGatherWhereBlocksDoNotFitTiles) {
  expect_products({Scheme::nf4, 64}, f16, 20, 21, 37, {Path::fused}, device());
  expect_products({Scheme::awq, 12}, bf16, 20, 24, 36, {Path::fused}, device());
}

TEST(PackedProducts, DecodeAFewRowsAtATime) {
  for (const Format format : {Format{Scheme::nf4, 64}, Format{Scheme::nf4, 10}, Format{Scheme::awq, 32},
                              Format{Scheme::fp8, 32}, Format{Scheme::mxfp4, 32}})
    expect_products(format, f32, 20, 72, 128, {Path::rows, 50}, Device::cpu());
}

TEST(PackedProducts, HoldNoDenseCopy) {
  const Device cpu = Device::cpu();
  const Sample w({Scheme::nf4, 64}, {3, 1024, 128}, 1, f32, cpu);
  const ops::RowGroups groups(integers({0, 1, 2, 3}, cpu), 3);
  const Tensor x = randn({3, 128}, Seed{2}, cpu);
  cpu.reset_peak_memory();
  const size_t before = cpu.memory_use().allocated;
  ops::packed_matmul_backward(ops::packed_matmul(x, w.packed, groups, {}, {Path::rows, 8}), w.packed, groups,
                              {}, {Path::rows, 8});
  EXPECT_LT(cpu.memory_use().peak_allocated - before, w.dense.bytes() / 8);
  EXPECT_EQ(w.packed.bytes(), w.dense.elements() * 9 / 16);
}

TEST_P(EveryBackend, PackedExpertsMatchDenseExperts) {
  const Device cpu = Device::cpu();
  const Sample gate_up({Scheme::nf4, 64}, {3, 256, 128}, 1, bf16, device());
  const Sample down({Scheme::nf4, 64}, {3, 128, 128}, 2, bf16, device());
  const Tensor x = randn({9, 128}, Seed{3}, cpu, bf16);
  const Tensor dout = randn({9, 128}, Seed{4}, cpu, bf16);
  const Tensor routing = randn({9, 2}, Seed{5}, cpu);
  const Tensor ids = random_integers({9, 2}, 3, Seed{6}, cpu);

  const ops::PackedExperts experts{.gate = {gate_up.packed}, .down = {down.packed}};
  const auto [out, cache] = ops::packed_experts(
      x.to(device()), experts, ops::plan_dispatch(ids.to(device()), 3), routing.to(device()));
  const ops::FusedExpertsGradients got = ops::packed_experts_backward(dout.to(device()), experts, cache);

  const ops::ExpertWeights dense{ops::cast(gate_up.dense, f32), ops::cast(down.dense, f32)};
  const ops::DispatchPlan plan = ops::plan_dispatch(ids, 3);
  const ops::FusedExpertsResult result = ops::fused_experts(ops::cast(x, f32), dense, plan, routing);
  const ops::FusedExpertsGradients expected = ops::fused_experts_backward(
      ops::cast(dout, f32), ops::cast(x, f32), dense, plan, routing, result.preactivations, {}, {});
  // The pre-activations, the activations or their gradient, dh, each row, and the sum are rounded.
  const double error = tolerance(bf16, 256, /*roundings=*/5);
  EXPECT_THAT(out, IsClose(result.out, error));
  EXPECT_THAT(got.x, IsClose(expected.x, error));
  EXPECT_THAT(got.routing, IsClose(expected.routing, error));
}

TEST(PackedExperts, MixSchemesAndAddBiases) {
  const Device cpu = Device::cpu();
  const Sample gate({Scheme::nf4, 10}, {3, 8, 16}, 1, f32, cpu);
  Sample up({Scheme::awq, 8}, {3, 8, 16}, 2, f32, cpu);
  Sample down({Scheme::awq, 8}, {3, 16, 8}, 3, f32, cpu);
  up.packed.bias = randn({3, 8}, Seed{4}, cpu, f16);
  down.packed.bias = randn({3, 16}, Seed{5}, cpu, f16);
  const Array ids({2, 2}, {2, 0, 0, 1});
  const Array x = randn({2, 16}, Seed{6}, cpu);
  const Array routing = randn({2, 2}, Seed{7}, cpu);
  const Array dout = randn({2, 16}, Seed{8}, cpu);

  const auto host = [&](const Array& tokens, const Array& weights) {
    const auto project = [](const Sample& w, int64_t e, const std::vector<double>& input) {
      const Array matrix = w.dense.select(0, e);
      Array y = w.packed.bias.defined() ? Array(w.packed.bias.select(0, e)) : Array::filled({matrix.size(0)});
      for (size_t i = 0; i < matrix.values.size(); ++i)
        y.values[i / input.size()] += matrix.values[i] * input[i % input.size()];
      return y;
    };
    Array out = 0 * tokens;
    for (const auto& [t, j] : {std::pair{0L, 0L}, {0, 1}, {1, 0}, {1, 1}}) {
      const int64_t e = std::lround(ids(t, j));
      const std::vector token(tokens.values.begin() + 16 * t, tokens.values.begin() + 16 * (t + 1));
      const Array y =
          project(down, e, zip(project(gate, e, token), project(up, e, token), reference::swiglu).values);
      for (int64_t h = 0; h < 16; ++h) out(t, h) += weights(t, j) * y(h);
    }
    return out;
  };
  const ops::PackedExperts experts{{gate.packed}, {{up.packed, {Path::rows, 3}}}, {down.packed}};
  const auto [out, cache] =
      ops::packed_experts(x.to(cpu), experts, ops::plan_dispatch(ids.to(cpu, i32), 3), routing.to(cpu));
  const ops::FusedExpertsGradients got = ops::packed_experts_backward(dout.to(cpu), experts, cache);
  const double error = tolerance(f32, 64, /*roundings=*/5);
  EXPECT_THAT(out, IsClose(host(x, routing), error));
  EXPECT_THAT(
      got.x,
      IsClose(numeric_gradient([&](const Array& at) { return inner(host(at, routing), dout); }, x), error));
  EXPECT_THAT(
      got.routing,
      IsClose(numeric_gradient([&](const Array& at) { return inner(host(x, at), dout); }, routing), error));

  const Tensor none = Tensor::empty({0, 16}, f32, cpu);
  const auto empty = ops::packed_experts(
      none, experts, ops::plan_dispatch(Tensor::empty({0, 2}, i32, cpu), 3), Tensor::empty({0, 2}, f32, cpu));
  EXPECT_EQ(ops::packed_experts_backward(none, experts, empty.cache).x.shape(), none.shape());
}

TEST(PackedWeights, SlicesDecodeToSlicesAndNeverCutAGroup) {
  for (const Format format : {Format{Scheme::nf4, 128}, Format{Scheme::awq, 128}}) {
    const Sample w(format, {3, 16, 384}, 1, f32, Device::cpu());
    for (const auto& [dimension, begin, end] :
         {std::tuple{0, 1, 3}, {1, 8, 16}, {2, 0, 256}, {2, 256, 384}}) {
      EXPECT_THAT(ops::decode(ops::slice(w.packed, dimension, begin, end), f32),
                  IsExactly(w.dense.slice(dimension, begin, end)));
    }
    EXPECT_THAT(message_of<ShapeError>([&] { ops::slice(w.packed, 2, 0, 192); }),
                testing::AllOf(HasSubstr("a cut at 192"), HasSubstr("[3, 16, 384]"), HasSubstr("of 128")));
  }
}

TEST(PackedWeights, Fp8AndMxfp4AreCutBetweenBlocks) {
  for (const Scheme scheme : {Scheme::fp8, Scheme::mxfp4}) {
    const Sample w({scheme, 32}, {3, 40, 96}, 1, f32, Device::cpu());
    for (const auto& [dimension, begin, end] : {std::tuple{0, 1, 3}, {1, 32, 40}, {2, 32, 96}}) {
      EXPECT_THAT(ops::decode(ops::slice(w.packed, dimension, begin, end), f32),
                  IsExactly(w.dense.slice(dimension, begin, end)));
    }
    EXPECT_THAT(message_of<ShapeError>([&] { ops::slice(w.packed, 2, 0, 48); }), HasSubstr("a block of 32"));
  }
}

TEST(PackedWeights, ErrorsNameTheCause) {
  for (const double bad : {std::nan(""), std::numeric_limits<double>::infinity()}) {
    Array values = Array::filled({1, 8, 8}, 1);
    values(0, 7, 7) = bad;
    const Tensor weights = values.to(Device::cpu());
    EXPECT_THAT(message_of<ValueError>([&] { ops::encode_nf4(weights); }), HasSubstr("NaN or infinite"));
    EXPECT_THAT(message_of<ValueError>([&] { ops::encode_awq(weights, 8); }), HasSubstr("NaN, infinite"));
    for (const Scheme scheme : {Scheme::fp8, Scheme::mxfp4}) {
      const Tensor row = ops::contiguous(weights).reshape({1, 1, 64});
      EXPECT_THAT(message_of<ValueError>([&] { ops::encode(row, scheme, 32); }),
                  HasSubstr("NaN or infinite"));
    }
  }
  EXPECT_THAT(message_of<ValueError>([&] { ops::encode(blank({1, 8, 8}), Scheme::fp8, 12); }),
              HasSubstr("a power of two"));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::encode(blank({1, 8, 48}), Scheme::mxfp4, 32); }),
              HasSubstr("multiple of 32 inputs"));
  EXPECT_THAT(message_of<ValueError>([&] { ops::encode_nf4(blank({1, 8, 8}), 7); }), HasSubstr("even"));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::encode_awq(blank({1, 8, 96})); }), HasSubstr("group of 128"));
  EXPECT_THAT(message_of<ShapeError>([&] { ops::encode_awq(blank({1, 6, 8}), 8); }),
              HasSubstr("multiple of 8"));

  PackedWeights packed = ops::encode_nf4(blank({1, 8, 8}));
  const ops::RowGroups groups(integers({0, 2}, Device::interpreter()), 2);
  EXPECT_THAT(
      message_of<DTypeError>([&] { ops::packed_matmul(blank({2, 8}), packed, groups, {}, {Path::fused}); }),
      HasSubstr("needs f16 or bf16"));
  packed.scales = ops::cast(packed.scales, bf16);
  EXPECT_THAT(message_of<DTypeError>([&] { ops::decode(packed, f32); }),
              HasSubstr("scales is bf16, needs f32"));
}

}  // namespace
}  // namespace weft::test
