#include "weft/nn/attention.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/heads.h"
#include "weft/nn/functions/prepared_heads.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/check.h"

namespace weft::nn {

Variable attention(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                   const ops::PackedLayout& layout, const AttentionOptions& options) {
  ops::Check("attention").present("rope_table", rope_table);
  const PreparedHeads heads(qkv.value(), norms, {rope_table, layout.positions()}, options);
  const ops::AttentionResult result = ops::attention(heads.ready(), layout, {options.scale, options.window});
  if (!Tape::tracks(qkv, norms.q, norms.k)) return Variable(side_by_side(result.out));

  return Tape::record(side_by_side(result.out),
                      [heads, result, layout, options, dqkv = qkv.gradient()](const Tensor& dout) {
                        dqkv.add(heads.backward([&](const ops::Qkv& dready) {
                          ops::attention_backward(by_head(dout, options.heads), heads.ready(), result, layout,
                                                  dready, {options.scale, options.window});
                        }));
                      });
}

}  // namespace weft::nn
