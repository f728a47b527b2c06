#include "weft/nn/attention.h"

#include "weft/nn/autograd/tape.h"
#include "weft/nn/functions/prepared_heads.h"
#include "weft/ops/attention/attention.h"
#include "weft/ops/check.h"

namespace weft::nn {

Variable attention(const FusedHeads& heads, const Tensor& rope_table, const ops::PackedLayout& layout) {
  ops::Check("attention").present("rope_table", rope_table);
  const PreparedHeads prepared(heads, {rope_table, layout.positions()});
  const ops::AttentionOptions options = heads.kernel_options();
  const ops::AttentionResult result = ops::attention(prepared.ready(), layout, options);
  const Tensor out = prepared.output(result.out);
  if (!Tape::tracks(heads.projection, heads.norms.q, heads.norms.k, heads.sinks)) return Variable(out);

  return Tape::record(
      out, [prepared, result, layout, options, dsinks = heads.sinks.gradient()](const Tensor& dout) {
        prepared.backward(dout, result.out, [&](const Tensor& dattended, const ops::Qkv& dready) {
          ops::attention_backward(dattended, prepared.ready(), result, layout, dready, options,
                                  dsinks.destination());
        });
      });
}

Variable attention(const Variable& qkv, const HeadNorms& norms, const Tensor& rope_table,
                   const ops::PackedLayout& layout, const AttentionOptions& options) {
  return attention({qkv, norms, options}, rope_table, layout);
}

}  // namespace weft::nn
