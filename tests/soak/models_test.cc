// The operators that only some families use, through the models that compose them.
#include <array>
#include <utility>
#include <vector>

#include "weft/jit/runtime/graph.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/models/language_model.h"
#include "weft/nn/models/weights.h"
#include "weft/tests/soak/soak.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

/// Two layers with these fields, in bf16.
std::unique_ptr<nn::LanguageModel> soak_model(const char* fields, Device device) {
  const auto config = nn::read_config(nn::Json::parse(fields, "the test")
                                          .with("vocab_size", "512")
                                          .with("hidden_size", "512")
                                          .with("intermediate_size", "256")
                                          .with("num_hidden_layers", "2")
                                          .with("num_attention_heads", "16"));
  auto model = config->build({device, bf16});
  nn::fill_parameters(*model, nn::random_weights(config->weights(), 1));
  return model;
}

std::vector<Tensor> with_gradients(std::vector<Tensor> results, nn::LanguageModel& model) {
  for (const nn::Parameter& parameter : model.trainable_parameters()) {
    if (parameter.gradient().value().defined()) results.push_back(parameter.gradient().value());
    parameter.gradient().clear();
  }
  return results;
}

nn::BackboneInput two_documents(Device device) {
  return {.ids = random_integers({8192}, 512, Seed{1}, device),
          .layout = ops::PackedLayout({0, 5000, 8192}, device)};
}

TEST_P(Soak, TheHybridModel) {
  const auto model = soak_model(
      R"({"model_type": "weft_hybrid", "weft_format_version": 1, "head_dim": 512, "qk_rope_head_dim": 64,
          "q_lora_rank": 256, "o_lora_rank": 128, "index_n_heads": 16, "index_head_dim": 128, "index_topk": 128,
          "layer_types": ["compressed_sparse_attention", "heavily_compressed_attention"]})",
      device());
  nn::BackboneInput input = two_documents(device());
  input.wants_indexer_loss = true;
  const Tensor dhidden = values({8192, 512});
  const Tensor dlosses = values({2}, f32);
  check_repeatable("the hybrid model", [&] {
    nn::Tape tape;
    nn::UnitRunner runner;
    const nn::BackboneOutput output = model->hidden_states(input, runner);
    output.hidden.gradient().add_shared(dhidden);
    output.indexer_loss.gradient().add_shared(dlosses);
    tape.backward();
    return with_gradients({output.hidden.value(), output.indexer_loss.value()}, *model);
  });
}

// In a graph, each kernel starts before the one before it has ended.
TEST_P(Soak, AGraphGivesTheBitsOfItsLaunches) {
  const auto model = soak_model(R"({"model_type": "qwen3_moe", "num_key_value_heads": 4, "num_experts": 16,
                                    "num_experts_per_tok": 4, "moe_intermediate_size": 256})",
                                device());
  const Tensor weight = scalar(1, device());
  for (const int64_t tokens : {16, 1024, 8192}) {
    const std::array ids{random_integers({tokens}, 512, Seed{1}, device()),
                         random_integers({tokens}, 512, Seed{2}, device())};
    const nn::BackboneInput input{.ids = empty({tokens}, i32),
                                  .layout = ops::PackedLayout({0, tokens}, device())};
    std::vector<Tensor> results;
    const auto passes = [&] {
      nn::Tape tape;
      nn::UnitRunner runner;
      const Tensor loss =
          model->head_cross_entropy(model->hidden_states(input, runner).hidden, input.ids, weight, {});
      tape.backward();
      results = with_gradients({loss}, *model);
    };
    ops::copy(ids[0], input.ids);
    passes();
    std::vector<Tensor> launched = results;
    const Graph graph(device(), passes);
    check_repeatable("the graph", [&] {
      if (!launched.empty()) return std::exchange(launched, {});
      // A kernel that read too early would find what the other ids left.
      for (const Tensor& next : {ids[1], ids[0]}) {
        ops::copy(next, input.ids);
        graph.replay();
      }
      return results;
    });
  }
}

TEST_P(Soak, SinksLatentAttentionAndSoftCaps) {
  const nn::BackboneInput input = two_documents(device());
  const Tensor weight = scalar(1, device());
  const std::vector<int32_t> prompt(300, 7);
  for (const char* fields :
       {R"({"model_type": "gpt_oss", "num_local_experts": 16, "num_experts_per_tok": 4})",
        R"({"model_type": "deepseek_v3", "num_key_value_heads": 16, "first_k_dense_replace": 1,
               "n_routed_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 256})",
        R"({"model_type": "gemma4_text", "hidden_size_per_layer_input": 0, "attention_k_eq_v": true,
               "final_logit_softcapping": 30, "enable_moe_block": true, "num_experts": 16, "top_k_experts": 4,
               "moe_intermediate_size": 256})"}) {
    const auto model = soak_model(fields, device());
    check_repeatable(fields, [&] {
      nn::Tape tape;
      nn::UnitRunner runner;
      const Tensor loss =
          model->head_cross_entropy(model->hidden_states(input, runner).hidden, input.ids, weight, {});
      tape.backward();
      return with_gradients({loss}, *model);
    });
    check_repeatable(fields, [&] {
      const nn::LanguageModel::BatchContinuation batch = model->start_batch(64);
      std::vector<nn::LanguageModel::Addition> additions(64);
      for (int64_t slot = 0; slot < 64; ++slot) additions[slot] = {slot, 0, prompt};
      const Tensor first = batch(additions);
      for (auto& addition : additions) addition = {addition.slot, std::ssize(prompt), {prompt.data(), 1}};
      // The second of these is recorded as a graph.
      std::vector results{first};
      for (int token = 0; token < 3; ++token) {
        results.push_back(batch(additions));
        for (auto& addition : additions) ++addition.length;
      }
      return results;
    });
  }
}

}  // namespace
}  // namespace weft::test
