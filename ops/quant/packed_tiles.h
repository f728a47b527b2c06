// How a kernel reads packed weights.
#pragma once

#include <array>
#include <cstdint>

#include "weft/jit/launch.h"
#include "weft/ops/quant/packed_weights.h"

namespace weft::ops {

/// From Dettmers et al., "QLoRA: efficient finetuning of quantized LLMs".
constexpr std::array<float, 16> kNf4Book{-1.0F,
                                         -0.6961928009986877F,
                                         -0.5250730514526367F,
                                         -0.39491748809814453F,
                                         -0.28444138169288635F,
                                         -0.18477343022823334F,
                                         -0.09105003625154495F,
                                         0.0F,
                                         0.07958029955625534F,
                                         0.16093020141124725F,
                                         0.24611230194568634F,
                                         0.33791524171829224F,
                                         0.44070982933044434F,
                                         0.5626170039176941F,
                                         0.7229568362236023F,
                                         1.0F};

/// The values of FP4's codes: a sign, two bits of exponent and one of mantissa.
constexpr std::array<float, 16> kE2m1Book{0.0F,  0.5F,  1.0F,  1.5F,  2.0F,  3.0F,  4.0F,  6.0F,
                                          -0.0F, -0.5F, -1.0F, -1.5F, -2.0F, -3.0F, -4.0F, -6.0F};

/// 2^(exponents − 127) in f32, which is what MXFP4's scales (e8m0) mean.
dsl::Tile power_of_two(const dsl::Tile& exponents);

/// i32 [8]: the bit at which each of a word's eight codes starts.
dsl::Tile nibble_shifts(Scheme scheme);

/// Whether a tile of the weights is a tile of each of their tensors. If not, kernels gather.
bool has_tiles(const PackedWeights& weights);

/// What `launch` takes for a PackedIn.
class PackedArgument {
 public:
  /// The numbers of the launch's arguments, and what is known when the kernel is compiled.
  struct Key {
    Scheme scheme;
    int64_t block;
    bool has_tiles;
    int codes;
    int scales;
    int zeros;
    int outputs;
    int inputs;

    bool operator==(const Key&) const = default;
  };

  explicit PackedArgument(const PackedWeights& weights);
  Key bind(jit::Call& call) const;

 private:
  /// With the tensors viewed as the kernel reads them.
  PackedWeights views_;
  bool has_tiles_;
};

/// A kernel's parameter.
class PackedIn {
 public:
  explicit PackedIn(const PackedArgument::Key& key);

  /// Whether a thread decodes rows 2i and 2i + 1 for the price of one.
  [[nodiscard]] bool decodes_rows_in_pairs() const { return key_.scheme == Scheme::awq; }

  /// The decoded weights at `origin`, which is an expert, a row and a column, with zeros outside that
  /// expert's matrix. Both extents are at least 8, and divide their origins. The loads come before any
  /// arithmetic, so a GPU stages them together with those just before the call.
  [[nodiscard]] dsl::Tile load(const std::array<dsl::Scalar, 3>& origin, const Shape& shape,
                               DType dtype) const;

 private:
  using Origin = std::array<dsl::Scalar, 3>;
  [[nodiscard]] dsl::Tile book_tile(const Origin& origin, int64_t rows, int64_t columns) const;
  [[nodiscard]] dsl::Tile fp8_tile(const Origin& origin, int64_t rows, int64_t columns) const;
  [[nodiscard]] dsl::Tile nf4_elements(const Origin& origin, int64_t rows, int64_t columns) const;
  [[nodiscard]] dsl::Tile awq_tile(const Origin& origin, int64_t rows, int64_t columns) const;

  PackedArgument::Key key_;
  dsl::In codes_;
  dsl::In scales_;
  dsl::Tile book_;
};

}  // namespace weft::ops

template <>
struct weft::jit::Binding<weft::ops::PackedIn> {
  using Constant = ops::PackedArgument::Key;
  static Constant bind(Call& call, const ops::PackedArgument& weights) { return weights.bind(call); }
  static ops::PackedIn trace(const Constant& key) { return ops::PackedIn(key); }
};
