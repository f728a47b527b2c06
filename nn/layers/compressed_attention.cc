#include "weft/nn/layers/compressed_attention.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions.h"

namespace weft::nn {
namespace {

/// For all of the context's tokens, of which x may be only the last.
Variable project_all(const Linear& linear, const Variable& x, const AttentionContext& context) {
  Variable added = linear.forward(x);
  if (context.cache == nullptr) return added;
  Tensor& kept = (*context.cache)[&linear];
  kept = kept.defined() ? stacked(kept, added.value()) : added.value();
  return Variable(kept);
}

/// The rotation of the last tokens, those that x has.
ops::Rotation rotation_of(const Tensor& x, const Tensor& table, const AttentionContext& context) {
  const Tensor& positions = context.tokens.layout.positions();
  return {table, positions.slice(0, positions.size(0) - x.size(0), positions.size(0))};
}

}  // namespace

Compressor::Compressor(const CompressedAttentionShape& shape, int64_t width, const Placement& placement)
    : norm_epsilon(shape.norm_epsilon),
      values(shape.hidden, shape.compression->blocks() * width, placement),
      gates(shape.hidden, shape.compression->blocks() * width, placement),
      position_bias(placement.declare({shape.compression->ratio, shape.compression->blocks() * width})),
      norm(placement.declare({width})) {}

void Compressor::members(const Visitor& visit) {
  visit("values", values);
  visit("gates", gates);
  visit("position_bias", position_bias);
  visit("norm", norm);
}

Variable Compressor::forward(const Variable& x, const AttentionContext& context,
                             const Tensor& rope_table) const {
  const Variable projected = project_all(values, x, context);
  const Variable pooled =
      compress(projected, project_all(gates, x, context), position_bias, context.tokens, context.entries);
  return normalize_keys(pooled, norm, norm_epsilon, {rope_table, context.entries.positions},
                        x.value().dtype());
}

Indexer::Indexer(const CompressedAttentionShape& shape, const Placement& placement)
    : compressor(shape, shape.indexer->head_size, placement),
      queries(shape.query_rank, shape.indexer->heads * shape.indexer->head_size, placement),
      head_weights(shape.hidden, shape.indexer->heads, placement) {}

void Indexer::members(const Visitor& visit) {
  visit("compressor", compressor);
  visit("queries", queries);
  visit("head_weights", head_weights);
}

IndexerVariables Indexer::forward(const Tensor& x, const Tensor& latent,
                                  const AttentionContext& context) const {
  // Without its loss, nothing of it is kept for backward.
  std::optional<Tape::Pause> pause;
  if (!context.wants_indexer_loss) pause.emplace();
  const ops::Rotation rotation = rotation_of(x, context.indexer_rope_table, context);
  return {rotate_heads(queries.forward(Variable(latent)), head_weights.weight.value().size(0), rotation,
                       Turn::forth),
          compressor.forward(Variable(x), context, rotation.table), head_weights.forward(Variable(x))};
}

CompressedAttention::CompressedAttention(const CompressedAttentionShape& shape, const Placement& placement)
    : latent(shape.hidden, shape.query_rank, placement),
      latent_norm(placement.declare({shape.query_rank})),
      queries(shape.query_rank, shape.heads * shape.head_size, placement),
      keys(shape.hidden, shape.head_size, placement),
      key_norm(placement.declare({shape.head_size})),
      sink(shape.has_sink ? placement.declare({shape.heads}) : Parameter()),
      groups(placement.declare(
          {shape.output_groups * shape.output_rank, shape.heads * shape.head_size / shape.output_groups})),
      output(shape.output_groups * shape.output_rank, shape.hidden, placement),
      shape_(shape) {
  if (shape.compression) compressor.emplace(shape, shape.head_size, placement);
  if (shape.indexer) indexer.emplace(shape, placement);
}

void CompressedAttention::members(const Visitor& visit) {
  visit("latent", latent);
  visit("latent_norm", latent_norm);
  visit("queries", queries);
  visit("keys", keys);
  visit("key_norm", key_norm);
  if (shape_.has_sink) visit("sink", sink);
  if (compressor) visit("compressor", *compressor);
  if (indexer) visit("indexer", *indexer);
  visit("groups", groups);
  visit("output", output);
}

CompressedAttention::Output CompressedAttention::forward(const Variable& x,
                                                         const AttentionContext& context) const {
  const float epsilon = shape_.norm_epsilon;
  const ops::Rotation rotation = rotation_of(x.value(), context.rope_table, context);
  const Variable low_rank = rms_norm(latent.forward(x), {}, latent_norm, epsilon).out;

  ops::KeyChoice choice{context.tokens, shape_.window, context.entries};
  choice.first_query = context.tokens.layout.tokens() - x.value().size(0);
  const IndexerVariables index =
      indexer ? indexer->forward(x.value(), low_rank.value(), context) : IndexerVariables();
  if (indexer && !context.warmup)
    choice.selected = ops::select_entries(index.values(), choice, shape_.indexer->top_k);

  const Variable q = normalize_queries(queries.forward(low_rank), shape_.heads, epsilon, rotation);
  const Variable kv = normalize_keys(project_all(keys, x, context), key_norm, epsilon,
                                     {rotation.table, context.tokens.layout.positions()}, x.value().dtype());
  const Variable entries = compressor ? compressor->forward(x, context, rotation.table) : Variable();
  const SparseAttention attention = sparse_attention(q, kv, entries, sink, choice);
  const Variable loss =
      indexer && context.wants_indexer_loss ? indexer_loss(index, attention.target) : Variable();

  // The values were rotated, being the keys. Turning back leaves only their distance from the query.
  const Variable heads = rotate_heads(attention.out, shape_.heads, rotation, Turn::back);
  return {output.forward(grouped_linear(heads, groups, shape_.output_groups)), loss};
}

}  // namespace weft::nn
