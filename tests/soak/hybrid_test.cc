// The operators of compressed attention and of hyper-connections, through the model that composes them.
#include <vector>

#include "weft/nn/autograd/tape.h"
#include "weft/nn/models/language_model.h"
#include "weft/nn/models/weights.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

TEST_P(Soak, TheHybridModel) {
  const auto config = nn::read_config(nn::Json::parse(
      R"({"model_type": "weft_hybrid", "weft_format_version": 1, "vocab_size": 512, "hidden_size": 512, "num_hidden_layers": 2,
          "intermediate_size": 256, "head_dim": 512, "qk_rope_head_dim": 64, "num_attention_heads": 16, "q_lora_rank": 256,
          "o_lora_rank": 128, "index_n_heads": 16, "index_head_dim": 128, "index_topk": 128,
          "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"]})",
      "the test"));
  const auto model = config->build({device(), bf16});
  nn::fill_parameters(*model, nn::random_weights(config->weights(), 1));
  const nn::BackboneInput input{.ids = random_integers({8192}, 512, Seed{1}, device()),
                                .layout = ops::PackedLayout({0, 5000, 8192}, device()),
                                .wants_indexer_loss = true};
  const Tensor dhidden = values({8192, 512});
  const Tensor dlosses = values({2}, f32);
  check_repeatable("the hybrid model", [&] {
    nn::Tape tape;
    nn::UnitRunner runner;
    const nn::BackboneOutput output = model->hidden_states(input, runner);
    output.hidden.gradient().add_shared(dhidden);
    output.indexer_loss.gradient().add_shared(dlosses);
    tape.backward();
    std::vector results{output.hidden.value(), output.indexer_loss.value()};
    for (const nn::Parameter& parameter : model->trainable_parameters()) {
      if (parameter.gradient().value().defined()) results.push_back(parameter.gradient().value());
      parameter.gradient().clear();
    }
    return results;
  });
}

}  // namespace
}  // namespace weft::test
