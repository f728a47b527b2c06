#include "weft/nn/adapt/merge.h"

#include <algorithm>

#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/decoded_experts.h"
#include "weft/nn/models/saved_config.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/matmul/matmul.h"

namespace weft::nn {
namespace {

/// As [E,rows,K], with one expert for a matrix.
Tensor rows_of(const Tensor& whole, const Origin& origin) {
  return (whole.rank() == 2 ? whole.unsqueeze(0) : whole)
      .slice(1, origin.first_row, origin.first_row + origin.rows);
}

void add_update(const Tensor& whole, const Origin& origin, const LoraOptions& lora,
                const WeightSource& source) {
  const Tensor rows = rows_of(whole, origin);
  const Tensor a = Tensor::empty({rows.size(0), lora.rank, rows.size(2)}, f32, whole.device());
  const Tensor b = Tensor::empty({rows.size(0), rows.size(1), lora.rank}, f32, whole.device());
  source(origin.module + ".a", a, 0);
  source(origin.module + ".b", b, 0);
  const Tensor scaled = ops::scale(a, static_cast<float>(lora.factor()));
  for (int64_t e = 0; e < rows.size(0); ++e)
    ops::matmul_into(b.select(0, e), scaled.select(0, e), {rows.select(0, e), /*accumulate=*/true});
}

}  // namespace

void save_merged(const ModelConfig& config, const WeightSource& source, Device device, const Path& folder,
                 const SaveOptions& options, const CarriedTensors& carried) {
  const Adaptation& adaptation = config.adaptation;
  const Origins added = origins(config);
  Json json = with_adaptation(config.source, {});
  if (std::ranges::count(added.adapters, "head", &Origin::weight) > 0)
    json = with_field_everywhere(json, "tie_word_embeddings", "false");
  const std::shared_ptr<const ModelConfig> plain = read_config(json, config.purpose);

  std::vector<Weight> weights = plain->weights(options.dtype);
  prefer_source_names(config.source, weights);
  const WeightSource floats = with_decoded_experts(config, source);
  const auto merged = [&](const Weight& weight) {
    Tensor whole = Tensor::empty(weight.shape, is_float(weight.dtype) ? f32 : weight.dtype, device);
    floats(weight.name == "head" && config.tied_head ? "embedding" : weight.name, whole, 0);
    for (const Origin& origin : added.adapters) {
      if (origin.weight == weight.name) add_update(whole, origin, adaptation.lora.value(), source);
    }
    return whole;
  };
  save_pretrained(*plain, weights, merged, folder, options, carried);
}

}  // namespace weft::nn
