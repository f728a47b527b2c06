// The hybrid model's attention: a window of tokens, and compressed entries for what lies further back.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "weft/nn/functions/compressed_attention.h"
#include "weft/nn/layers/linear.h"
#include "weft/nn/layers/sublayer.h"

namespace weft::nn {

struct IndexerShape {
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t top_k = 0;
};

struct CompressedAttentionShape {
  using Layer = class CompressedAttention;

  int64_t hidden = 0;
  int64_t heads = 0;
  int64_t head_size = 0;
  int64_t query_rank = 0;
  int64_t output_groups = 1;
  int64_t output_rank = 0;
  int64_t window = 0;
  bool has_sink = true;
  float norm_epsilon = 0;
  /// Without it there is only the window.
  std::optional<ops::Compression> compression;
  /// Without it a query attends to all the entries that it can see.
  std::optional<IndexerShape> indexer;
  RopeConfig rope;
  RopeConfig indexer_rope;
};

/// What each projection that keys are made of gave for a text so far.
using ProjectionCache = std::map<const Linear*, Tensor>;

/// What the parts of one layer read beside their input.
struct AttentionContext {
  ops::Tokens tokens;
  /// From `ops::find_entries`, for the layer's compression.
  ops::Entries entries;
  /// As for `ops::rotate_pairs`.
  Tensor rope_table;
  Tensor indexer_rope_table;
  bool wants_indexer_loss = false;
  /// With one, the input has only the last of `tokens`, and gets no gradient.
  ProjectionCache* cache = nullptr;
};

struct Compressor : Module {
  Compressor(const CompressedAttentionShape& shape, int64_t width, const ParameterFactory& factory);
  void members(const Visitor& visit) override;

  /// [entries,width], normalized and rotated.
  [[nodiscard]] Variable forward(const Variable& x, const AttentionContext& context,
                                 const Tensor& rope_table) const;

  float norm_epsilon;
  Linear values;
  Linear gates;
  Parameter position_bias;
  Parameter norm;
};

struct Indexer : Module {
  Indexer(const CompressedAttentionShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;

  /// It reads both inputs detached, so only its own loss trains it, and that trains nothing else.
  [[nodiscard]] IndexerVariables forward(const Tensor& x, const Tensor& latent,
                                         const AttentionContext& context) const;

  Compressor compressor;
  Linear queries;
  Linear head_weights;
};

class CompressedAttention : public Sublayer {
 public:
  CompressedAttention(const CompressedAttentionShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("attention", *this); }
  [[nodiscard]] bool takes_mask() const override { return true; }
  Variable forward(const Variable& x, LayerContext& layer_context) const override;

  Linear latent;
  Parameter latent_norm;
  Linear queries;
  Linear keys;  ///< One vector for each token, which all heads take as key and as value.
  Parameter key_norm;
  Parameter sink;
  std::optional<Compressor> compressor;
  std::optional<Indexer> indexer;
  Parameter groups;  ///< [output_groups · output_rank, heads · head_size / output_groups]
  Linear output;

 private:
  [[nodiscard]] AttentionContext context_of(const LayerContext& layer) const;

  CompressedAttentionShape shape_;
};

}  // namespace weft::nn
