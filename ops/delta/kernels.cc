#include "weft/ops/delta/kernels.h"

#include <array>
#include <functional>
#include <numbers>

#include "weft/dsl/functions.h"
#include "weft/ops/kernel_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// A chunk's place in the list of chunks, and its tokens. The last chunk of a document may be short.
struct Chunk {
  static Segment tokens_from(const Scalar& begin, const Scalar& document_end, const DeltaConfig& c) {
    return {begin, begin + minimum(document_end - begin, c.chunk)};
  }
  static Chunk listed(const In& chunks, const Scalar& number, const DeltaConfig& c) {
    const In row = chunks[number];
    return {number, tokens_from(row.at({0}) + row.at({2}), row.at({1}), c)};
  }
  static Chunk in_document(const Segment& document, const Scalar& index, const In& numbers,
                           const DeltaConfig& c) {
    const Scalar begin = document.begin + index * c.chunk;
    return {numbers.at({begin}), tokens_from(begin, document.end, c)};
  }

  /// Its [tokens, ...] of one head, in a view [T, heads, ...].
  template <class AnyView>
  [[nodiscard]] AnyView of(const AnyView& view, const Scalar& head) const {
    return view.slice(tokens).select(1, head);
  }

  Scalar number;
  Segment tokens;
};

/// A column with the factor that normalizes each row, from its sum of squares, or a column of ones.
Tile inverse_norms(const Tile& squares, bool normalize, DType inputs) {
  constexpr float kEpsilon = 1e-6F;
  return normalize ? rsqrt_for(inputs, squares + kEpsilon) : full(squares.shape(), 1);
}

Tile last_of(const Tile& line) { return line.slice(0, line.extent(0) - 1, 1); }

/// log₂ γ, as a sum of two parts. It grows into the hundreds, while what counts are small differences of it.
/// So for f32 inputs the coarse part is a sum that never rounds, and the fine part holds the rest. Halves
/// have no use for those bits.
struct Log2Decay {
  /// A token that leaves nothing of the state in f32 counts as one that only just does so. Differences of
  /// the sums then stay finite.
  static Log2Decay cumulative(const Tile& log_decay, DType inputs) {
    constexpr float kLowest = -128;
    constexpr float kGrid = 1024;
    const Tile unbounded = log_decay * std::numbers::log2e;
    const Tile steps = where(unbounded < kLowest, kLowest, unbounded);
    if (is_half(inputs)) return {cumsum(steps, 0), std::nullopt};
    const Tile coarse = round(steps * kGrid) * (1 / kGrid);
    return {cumsum(coarse, 0), cumsum(steps - coarse, 0)};
  }

  /// 2 to the power of a linear function of log₂ γ.
  [[nodiscard]] Tile exp2_of(const std::function<Tile(const Tile&)>& linear) const {
    return exp2(fine ? linear(coarse) + linear(*fine) : linear(coarse));
  }
  /// γ and e, as columns.
  [[nodiscard]] Tile from_start() const {
    return exp2_of([](const Tile& sums) { return sums.column(); });
  }
  [[nodiscard]] Tile to_end() const {
    return exp2_of([](const Tile& sums) { return (last_of(sums) - sums).column(); });
  }
  /// D, which is zero above its diagonal.
  [[nodiscard]] Tile pairwise() const {
    const Tile index = iota(coarse.extent(0));
    return exp2_of([&](const Tile& sums) {
      return where(index.column() >= index, sums.column() - sums.row(), -kInfinity);
    });
  }

  Tile coarse;
  std::optional<Tile> fine;
};

Tile is_diagonal(int64_t size) {
  const Tile index = iota(size);
  return index.column() == index;
}

/// As a column.
Tile diagonal_of(const Tile& square) { return sum(where(is_diagonal(square.extent(0)), square, 0), 1); }

Tile below_diagonal(const Tile& square) {
  const Tile index = iota(square.extent(0));
  return where(index.column() > index, square, 0);
}

/// (I + A)⁻¹ for a strictly lower triangular A, with operands of `dtype`. Each round joins the inverses of
/// neighbouring diagonal blocks: between T₁ and T₂ comes −T₂·A₂₁·T₁. A series in powers of A would be
/// shorter, but where keys repeat, its terms grow like binomial coefficients and cancel.
Tile invert_unit_triangle(const Tile& a, DType dtype) {
  const Tile index = iota(a.extent(0));
  const Tile differing_bits = index.column() ^ index;
  const Tile negated = (-a).to(dtype);
  Tile inverse = where(differing_bits == 0, 1.0F, where(differing_bits == 1, -a, 0));
  for (int64_t block = 2; block < a.extent(0); block *= 2) {
    const Tile between = where((differing_bits & -block) == block, negated, 0).to(dtype);
    const Tile blocks = inverse.to(dtype);
    inverse = dot(dot(blocks, between).to(dtype), blocks, inverse);
  }
  return inverse;
}

/// The factors of one head's chunk.
struct Factors {
  [[nodiscard]] Tile row(ChunkFactor which) const {
    return view[static_cast<int>(which)].load({0}, {tokens});
  }
  [[nodiscard]] Tile column(ChunkFactor which) const { return row(which).column(); }
  /// A pipelined loop fetches a row ahead of time, but would wait for a single element.
  [[nodiscard]] Tile chunk_decay() const { return row(ChunkFactor::chunk_decay).slice(0, 0, 1); }
  [[nodiscard]] Log2Decay log2_decay(DType inputs) const {
    return {row(ChunkFactor::log2_decay),
            is_half(inputs) ? std::nullopt : std::optional(row(ChunkFactor::fine_log2_decay))};
  }

  In view;
  int64_t tokens;
};

/// A block of the state that a text has left in its slot, or zeros for a text that starts.
Tile kept_state(const InOut& slot, const Scalar& position, const Scalar& channel, const Shape& shape) {
  return where(position > 0, slot.load({channel, 0}, shape), 0);
}

}  // namespace

void prepare_chunks(In q, In k, In log_decay, In beta, In chunks, Scalar scale, Out numbers, Out factors,
                    Out inverses, Out scores, bool normalize, const DeltaConfig& c) {
  const Scalar group = beta.size(1) / k.size(1);
  for (auto [number, head] : grid(chunks.size(0), beta.size(1)).scheduled({.persistent = c.persistent})) {
    const Chunk chunk = Chunk::listed(chunks, number, c);
    const Tile queries = chunk.of(q, head / group).load({0, 0}, {c.chunk, c.key_width});
    const Tile keys = chunk.of(k, head / group).load({0, 0}, {c.chunk, c.key_width});
    const Tile betas = chunk.of(beta, head).load({0}, {c.chunk}).to(f32).column();
    const auto log2_decay = Log2Decay::cumulative(chunk.of(log_decay, head).load({0}, {c.chunk}), k.dtype());
    // Tensor cores find the sums of squares sooner than a reduction would.
    const Tile query_scale =
        scale * inverse_norms(diagonal_of(dot(queries, queries.transposed())), normalize, q.dtype());
    const Tile key_pairs = dot(keys, keys.transposed());
    const Tile key_scale = inverse_norms(diagonal_of(key_pairs), normalize, k.dtype());

    when(head == 0, [&] { numbers.slice(chunk.tokens).store_at({0}, chunk.number); });
    const auto store = [own = factors[number][head], &c](ChunkFactor which, const Tile& values) {
      own[static_cast<int>(which)].store({0}, values.reshape({c.chunk}));
    };
    const Tile decay = log2_decay.from_start();
    store(ChunkFactor::log2_decay, log2_decay.coarse);
    if (log2_decay.fine) store(ChunkFactor::fine_log2_decay, *log2_decay.fine);
    store(ChunkFactor::query_scale, query_scale);
    store(ChunkFactor::key_scale, key_scale);
    store(ChunkFactor::beta, betas);
    store(ChunkFactor::query, decay * query_scale);
    store(ChunkFactor::key_read, betas * decay * key_scale);
    store(ChunkFactor::key_write, log2_decay.to_end() * key_scale);
    store(ChunkFactor::chunk_decay, log2_decay.exp2_of(last_of).broadcast({c.chunk}));

    const Tile pairs = log2_decay.pairwise() * key_scale.row();
    scores[number][head].store({0, 0}, dot(queries, keys.transposed()) * pairs * query_scale);
    const Tile system = below_diagonal(key_pairs * pairs * (betas * key_scale));
    // f16 has TF32's precision at twice the speed, and a stable recurrence keeps these entries small.
    inverses[number][head].store({0, 0}, invert_unit_triangle(system, is_half(k.dtype()) ? f16 : f32));
  }
}

void scan_chunks(In q, In k, In v, In numbers, In factors, In inverses, In scores, In documents,
                 std::optional<Out> out, std::optional<Out> updates, std::optional<Out> states,
                 std::optional<InOut> cache, std::optional<In> slots, std::optional<In> positions,
                 const DeltaConfig& c) {
  const DType dtype = v.dtype();
  const Scalar group = v.size(1) / k.size(1);
  for (auto [row, head, block] : grid(documents.size(0), v.size(1), ceil_div(v.size(2), c.value_block))) {
    const Segment document{documents.at({row, 0}), documents.at({row, 1})};
    const Scalar channel = block * c.value_block;
    Tile state = zeros({c.value_block, c.key_width});
    Scalar count = ceil_div(document.end - document.begin, c.chunk);
    std::optional<InOut> slot;
    if (cache && slots && positions) {
      slot = (*cache)[slots->at({document.begin})][head];
      state = kept_state(*slot, positions->at({document.begin}), channel, state.shape());
      count = where(document.end - document.begin > 1, count, 0);
    }
    // The compiler drops all that only an absent result needs.
    for (Scalar index : range(count).pipelined(c.stages)) {
      const Chunk chunk = Chunk::in_document(document, index, numbers, c);
      const Factors factor{factors[chunk.number][head], c.chunk};
      const Tile keys = chunk.of(k, head / group).load({0, 0}, {c.chunk, c.key_width});
      const Tile queries = chunk.of(q, head / group).load({0, 0}, {c.chunk, c.key_width});
      const Tile values = chunk.of(v, head).load({0, channel}, {c.chunk, c.value_block});
      const Tile inverse = inverses[chunk.number][head].load({0, 0}, {c.chunk, c.chunk});
      const Tile score = scores[chunk.number][head].load({0, 0}, {c.chunk, c.chunk});
      const Tile beta = factor.row(ChunkFactor::beta);
      const Tile key_read = factor.row(ChunkFactor::key_read);
      const Tile key_write = factor.row(ChunkFactor::key_write);
      const Tile query = factor.row(ChunkFactor::query);
      const Tile decay = factor.chunk_decay();

      const Tile before = state.to(dtype);
      const Tile recalled = dot(before, keys.transposed());
      const Tile answers = dot(before, queries.transposed());
      if (states) (*states)[chunk.number][head].store({channel, 0}, before);
      const Tile side = values.transposed() * beta - recalled * key_read;
      const Tile update = dot(side.to(dtype), inverse.transposed());
      const Tile result = dot(update.to(dtype), score.transposed(), answers * query);
      state = dot((update * key_write).to(dtype), keys, state * decay);
      if (out) chunk.of(*out, head).store({0, channel}, result.to(dtype).transposed());
      if (updates) chunk.of(*updates, head).store({0, channel}, update.to(dtype).transposed());
    }
    if (slot) when(count > 0, [&] { slot->store({channel, 0}, state); });
  }
}

void scan_chunks_backward(In q, In k, In dout, In numbers, In factors, In inverses, In scores, In documents,
                          Out dsides, Out dstates, const DeltaConfig& c) {
  const DType dtype = dout.dtype();
  const Scalar group = dout.size(1) / k.size(1);
  for (auto [row, head, block] :
       grid(documents.size(0), dout.size(1), ceil_div(dout.size(2), c.value_block))) {
    const Segment document{documents.at({row, 0}), documents.at({row, 1})};
    const Scalar channel = block * c.value_block;
    const Scalar count = ceil_div(document.end - document.begin, c.chunk);
    Tile dstate = zeros({c.value_block, c.key_width});
    for (Scalar step : range(count).pipelined(c.stages)) {
      const Chunk chunk = Chunk::in_document(document, count - 1 - step, numbers, c);
      const Factors factor{factors[chunk.number][head], c.chunk};
      const Tile keys = chunk.of(k, head / group).load({0, 0}, {c.chunk, c.key_width});
      const Tile queries = chunk.of(q, head / group).load({0, 0}, {c.chunk, c.key_width});
      const Tile dresult = chunk.of(dout, head).load({0, channel}, {c.chunk, c.value_block}).transposed();
      const Tile inverse = inverses[chunk.number][head].load({0, 0}, {c.chunk, c.chunk});
      const Tile score = scores[chunk.number][head].load({0, 0}, {c.chunk, c.chunk});
      const Tile key_read = factor.row(ChunkFactor::key_read);
      const Tile key_write = factor.row(ChunkFactor::key_write);
      const Tile query = factor.row(ChunkFactor::query);
      const Tile decay = factor.chunk_decay();

      const Tile after = dstate.to(dtype);
      const Tile through_state = dot(after, keys.transposed());
      dstates[chunk.number][head].store({channel, 0}, after);
      const Tile dupdate = dot(dresult, score, through_state * key_write);
      const Tile danswers = (dresult * query).to(dtype);
      const Tile dside = dot(dupdate.to(dtype), inverse);
      const Tile answered = dot(danswers, queries, dstate * decay);
      dstate = dot((-dside * key_read).to(dtype), keys, answered);
      chunk.of(dsides, head).store({0, channel}, dside.to(dtype).transposed());
    }
  }
}

// A token's log decay is in every factor that carries something from before it to it or beyond. So its
// gradient is the sum of all such terms, each times its own gradient. Terms that it is not in, such as a
// token's with itself, are left out and not subtracted: under a strong decay they are far larger than the
// rest.
void chunk_gradients(In q, In k, In v, In dout, In factors, In updates, In dsides, In states, In dstates,
                     In chunks, Scalar scale, Out dq, Out dk, Out dv, Out dlog_decay, Out dbeta,
                     bool normalize, const DeltaConfig& c) {
  const DType dtype = v.dtype();
  const Scalar group = v.size(1) / k.size(1);
  for (auto [number, head] :
       grid(chunks.size(0), v.size(1)).scheduled({.warps = c.gradient_warps, .persistent = c.persistent})) {
    const Chunk chunk = Chunk::listed(chunks, number, c);
    const Factors factor{factors[number][head], c.chunk};
    const Tile beta = factor.column(ChunkFactor::beta);

    Tile dscores = zeros({c.chunk, c.chunk});           // dO·Uᵀ
    Tile minus_dsystem = zeros({c.chunk, c.chunk});     // Y·Uᵀ
    Tile query_reads = zeros({c.chunk, c.key_width});   // dO·Sᵀ
    Tile key_reads = zeros({c.chunk, c.key_width});     // Y·Sᵀ
    Tile key_writes = zeros({c.chunk, c.key_width});    // U·dS'ᵀ
    Tile value_terms = zeros({c.chunk, c.value_step});  // Y ∘ V
    Scalar state_term = 0.0F;                           // Σ S ∘ dS'
    for (Scalar channel : range(0, v.size(2), c.value_step).pipelined(c.stages)) {
      const auto by_token = [&, head = head](const In& view) {
        return chunk.of(view, head).load({0, channel}, value_terms.shape());
      };
      const Tile dresult = by_token(dout);
      const Tile update = by_token(updates);
      const Tile dside = by_token(dsides);
      const Tile values = by_token(v);
      const Tile state = states[number][head].load({channel, 0}, {c.value_step, c.key_width});
      const Tile dstate = dstates[number][head].load({channel, 0}, {c.value_step, c.key_width});
      dscores = dot(dresult, update.transposed(), dscores);
      minus_dsystem = dot(dside, update.transposed(), minus_dsystem);
      query_reads = dot(dresult, state, query_reads);
      key_reads = dot(dside, state, key_reads);
      key_writes = dot(update, dstate, key_writes);
      value_terms += dside * values;
      state_term += sum(state * dstate);
      chunk.of(dv, head).store({0, channel}, dside * beta);
    }
    const Tile across_chunk = state_term * factor.chunk_decay();
    const Tile value_term = sum(value_terms, 1);

    // What the keys pass through the state.
    const Tile queries = chunk.of(q, head / group).load({0, 0}, {c.chunk, c.key_width});
    const Tile keys = chunk.of(k, head / group).load({0, 0}, {c.chunk, c.key_width});
    const Log2Decay log2_decay = factor.log2_decay(dtype);
    const Tile key_scale = factor.column(ChunkFactor::key_scale);
    const Tile key_write = factor.column(ChunkFactor::key_write);
    const Tile recall_term = sum(keys * key_reads, 1) * log2_decay.from_start() * key_scale;
    const Tile to_end = sum(keys * key_writes, 1) * key_write;
    Tile dkeys = key_writes * key_write - key_reads * factor.column(ChunkFactor::key_read);

    // What passes between the chunk's tokens.
    const Tile query_scale = factor.column(ChunkFactor::query_scale);
    const Tile pairs = log2_decay.pairwise() * factor.row(ChunkFactor::key_scale);
    const Tile dqk = dscores * pairs * query_scale;
    const Tile dkk_over_beta = below_diagonal(minus_dsystem * pairs * -key_scale);
    const Tile score_terms = dqk * dot(queries, keys.transposed());
    const Tile system_terms = dkk_over_beta * dot(keys, keys.transposed());
    const Tile with_itself = diagonal_of(score_terms);
    const Tile score_term = sum(below_diagonal(score_terms), 1);
    const Tile system_term = sum(system_terms, 1);
    const Tile pair_terms = below_diagonal(score_terms) + system_terms * beta;
    const Tile with_later = sum(pair_terms, 0).column();
    // Column t sums the pairs that have token t's decay between them.
    const Tile is_from_t_on = iota(c.chunk).column() >= iota(c.chunk);
    const Tile within_chunk = sum(where(is_from_t_on, cumsum(pair_terms, 1) - pair_terms, 0), 0);

    // A norm takes from a row's gradient its component along that row, which follows from the terms above.
    // For the keys the last matmuls subtract it, half each, so that the keys need not stay in registers.
    Tile dqueries = query_reads * factor.column(ChunkFactor::query);
    const Tile answer_term = sum(queries * dqueries, 1);
    Tile dkk = dkk_over_beta * beta;
    if (normalize) {
      const Tile inverse_norm = query_scale / scale;
      dqueries -= queries * ((answer_term + score_term + with_itself) * inverse_norm * inverse_norm);
      const Tile along = to_end + with_later + with_itself + beta * (system_term - recall_term);
      dkk = where(is_diagonal(c.chunk), -0.5F * along * key_scale * key_scale, dkk);
    }
    const Tile rounded_dqk = dqk.to(dtype);
    const Tile rounded_dkk = dkk.to(dtype);
    chunk.of(dq, head).store({0, 0}, dot(rounded_dqk, keys, dqueries));
    dkeys = dot(rounded_dqk.transposed(), queries, dkeys);
    dkeys = dot(rounded_dkk, keys, dkeys);
    chunk.of(dk, head).store({0, 0}, dot(rounded_dkk.transposed(), keys, dkeys));

    const auto store_gate = [&, head = head](const Out& gate, const Tile& values) {
      chunk.of(gate, head).store({0}, values.reshape({c.chunk}));
    };
    store_gate(dbeta, value_term - recall_term + system_term);
    const Tile with_states = sum(where(is_from_t_on, answer_term - beta * recall_term, to_end), 0);
    store_gate(dlog_decay, within_chunk + with_states + across_chunk);
  }
}

void sum_head_groups(In parts, Out total, int64_t group, const DeltaConfig& c) {
  const Shape tile{16, c.key_width};
  for (auto [first, head] : tiles(total.size(0), tile[0], total.size(1), 1)) {
    Tile sums = zeros(tile);
    for (int64_t i = 0; i < group; ++i) sums += parts.select(1, head * group + i).load({first, 0}, tile);
    total.select(1, head).store({first, 0}, sums);
  }
}

void delta_rule_step(In q, In k, In v, In log_decay, In beta, In slots, In positions, Scalar scale, Out out,
                     InOut cache, bool normalize, const DeltaConfig& c) {
  constexpr int64_t kChannels = 16;
  const Scalar group = v.size(1) / k.size(1);
  for (const std::array<Scalar, 3> instance : grid(v.size(0), v.size(1), ceil_div(v.size(2), kChannels))) {
    const Scalar token = instance[0];
    const Scalar head = instance[1];
    const Scalar channel = instance[2] * kChannels;
    const Scalar slot = slots.at({token});
    when((slots.at({token - 1}, -1) != slot) & (slots.at({token + 1}, -1) != slot), [&] {
      const auto unit_row = [&](const In& view) {
        const Tile row = view[token].load({head / group, 0}, {1, c.key_width});
        return row * inverse_norms(sum(row * row, 1), normalize, view.dtype());
      };
      const Tile key = unit_row(k);
      const Tile value = v[token][head].load({channel}, {kChannels}).column();
      Tile state = kept_state(cache[slot][head], positions.at({token}), channel, {kChannels, c.key_width});
      state *= exp(log_decay.at({token, head}));
      state += beta.at({token, head}) * (value - sum(state * key, 1)) * key;
      cache[slot][head].store({channel, 0}, state);
      out[token][head].store({channel}, (scale * sum(state * unit_row(q), 1)).reshape({kChannels}));
    });
  }
}

}  // namespace weft::ops
