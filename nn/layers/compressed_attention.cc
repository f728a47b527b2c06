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

/// A projection that takes no adapter.
Projection plain_projection(int64_t inputs, int64_t outputs) { return {inputs, {{"", outputs}}}; }

/// One that is the LoRA target `attention.name`. All heads share one key, so they are not tensor-parallel.
Projection target_projection(const char* name, int64_t inputs, int64_t outputs) {
  return {inputs,
          {{name, outputs}},
          "attention",
          TensorParallel::column,
          {1, "compressed attention; the other axes can"}};
}

}  // namespace

Compressor::Compressor(const CompressedAttentionShape& shape, int64_t width, const ParameterFactory& factory)
    : norm_epsilon(shape.norm_epsilon),
      values(plain_projection(shape.hidden, shape.compression->blocks() * width), factory),
      gates(plain_projection(shape.hidden, shape.compression->blocks() * width), factory),
      position_bias(factory.bias({shape.compression->ratio, shape.compression->blocks() * width})),
      norm(factory.norm(width)) {}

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

Indexer::Indexer(const CompressedAttentionShape& shape, const ParameterFactory& factory)
    : compressor(shape, shape.indexer->head_size, factory),
      queries(plain_projection(shape.query_rank, shape.indexer->heads * shape.indexer->head_size), factory),
      head_weights(plain_projection(shape.hidden, shape.indexer->heads), factory) {}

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
                       RopeDirection::forward),
          compressor.forward(Variable(x), context, rotation.table), head_weights.forward(Variable(x))};
}

CompressedAttention::CompressedAttention(const CompressedAttentionShape& shape,
                                         const ParameterFactory& factory)
    : latent(target_projection("latent", shape.hidden, shape.query_rank), factory),
      latent_norm(factory.norm(shape.query_rank)),
      queries(target_projection("queries", shape.query_rank, shape.heads * shape.head_size), factory),
      keys(target_projection("keys", shape.hidden, shape.head_size), factory),
      key_norm(factory.norm(shape.head_size)),
      sink(shape.has_sink ? factory.bias({shape.heads}) : Parameter()),
      groups(factory.matrix(
          {shape.output_groups * shape.output_rank, shape.heads * shape.head_size / shape.output_groups})),
      output(target_projection("output", shape.output_groups * shape.output_rank, shape.hidden), factory),
      shape_(shape) {
  if (shape.compression) compressor.emplace(shape, shape.head_size, factory);
  if (shape.indexer) indexer.emplace(shape, factory);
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

AttentionContext CompressedAttention::context_of(const LayerContext& layer) const {
  const BackboneInput& input = layer.input;
  ops::Tokens tokens{input.layout, input.valid};
  if (layer.cached_tokens > 0)
    tokens.layout = ops::PackedLayout({0, layer.cached_tokens + input.layout.tokens()}, input.ids.device());
  return {.tokens = tokens,
          .entries = shape_.compression ? ops::find_entries(tokens, *shape_.compression) : ops::Entries(),
          .rope_table = layer.rope_table(shape_.rope),
          .indexer_rope_table = layer.rope_table(shape_.indexer_rope),
          .wants_indexer_loss = input.wants_indexer_loss,
          .cache = cache_in<ProjectionCache>(layer)};
}

Variable CompressedAttention::forward(const Variable& x, LayerContext& layer_context) const {
  const AttentionContext context = context_of(layer_context);
  const float epsilon = shape_.norm_epsilon;
  const ops::Rotation rotation = rotation_of(x.value(), context.rope_table, context);
  const Variable low_rank = rms_norm(latent.forward(x), {}, latent_norm, epsilon).out;

  ops::KeyChoice choice{context.tokens, shape_.window, context.entries};
  choice.first_query = context.tokens.layout.tokens() - x.value().size(0);
  const IndexerVariables index =
      indexer ? indexer->forward(x.value(), low_rank.value(), context) : IndexerVariables();
  // In the warm-up a query attends to all visible entries, whatever the indexer would pick.
  if (indexer && !layer_context.input.indexer_warmup)
    choice.selected = ops::select_entries(index.values(), choice, shape_.indexer->top_k);

  const Variable q = normalize_queries(queries.forward(low_rank), shape_.heads, epsilon, rotation);
  const Variable kv = normalize_keys(project_all(keys, x, context), key_norm, epsilon,
                                     {rotation.table, context.tokens.layout.positions()}, x.value().dtype());
  const Variable entries = compressor ? compressor->forward(x, context, rotation.table) : Variable();
  const SparseAttention attention = sparse_attention(q, kv, entries, sink, choice);
  if (indexer && context.wants_indexer_loss)
    layer_context.indexer_loss = indexer_loss(index, attention.target);

  // The values were rotated, being the keys. The inverse rotation leaves only their distance from the query.
  const Variable heads = rotate_heads(attention.out, shape_.heads, rotation, RopeDirection::inverse);
  return output.forward(grouped_linear(heads, groups, shape_.output_groups));
}

}  // namespace weft::nn
