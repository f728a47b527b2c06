#include "weft/nn/models/pretrained.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <set>
#include <string>

#include "weft/dsl/error.h"
#include "weft/nn/models/family.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

constexpr const char* kWeightsFile = "model.safetensors";

SafetensorsFile open_weights(const Path& folder) {
  std::error_code unreadable;
  if (!std::filesystem::exists(folder / kWeightsFile, unreadable)) {
    for (const char* other :
         {"model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}) {
      if (!std::filesystem::exists(folder / other, unreadable)) continue;
      throw FileError(
          absl::StrCat(folder.string(), " has ", other, ", but Weft reads one ", kWeightsFile,
                       ": save it again with save_pretrained(folder, max_shard_size=\"1000GB\")"));
    }
  }
  return SafetensorsFile(folder / kWeightsFile);
}

void check_matches(const SafetensorsFile& file, const NamedTensor& wanted) {
  const SafetensorsFile::Entry& entry = file.entry(wanted.name);
  if (entry.shape != wanted.tensor.shape() || !is_float(entry.dtype)) {
    throw FileError(absl::StrCat(file.path().string(), ": ", wanted.name, " is ", to_string(entry.dtype), " ",
                                 to_string(entry.shape), ", config.json needs floats ",
                                 to_string(wanted.tensor.shape())));
  }
}

/// A tensor that the model has no place for, such as a bias, would have changed the result.
void check_all_used(const SafetensorsFile& file, const std::vector<NamedTensor>& wanted,
                    const TensorNames& names) {
  std::set<std::string_view> used;
  for (const NamedTensor& named : wanted) used.insert(named.name);
  for (const auto& [name, entry] : file.entries()) {
    // Older versions of transformers saved the frequencies, which follow from the config.
    if (used.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    if (name != names.head) {
      throw FileError(absl::StrCat(file.path().string(), " has a tensor ", name,
                                   ", for which config.json's model has no place"));
    }
    if (!std::ranges::equal(entry.bytes, file.entry(names.embedding).bytes)) {
      throw FileError(absl::StrCat(file.path().string(), ": ", name, " differs from ", names.embedding,
                                   ", but config.json sets tie_word_embeddings"));
    }
  }
}

const char* torch_name(DType dtype) {
  if (dtype == f32) return "float32";
  return dtype == bf16 ? "bfloat16" : "float16";
}

}  // namespace

std::vector<NamedTensor> checkpoint_tensors(const Decoder& model, ExpertLayout layout,
                                            const std::function<Tensor(const Parameter&)>& tensor_of) {
  const DecoderConfig& config = model.config();
  if (config.family == nullptr)
    throw ValueError("the model's config has no family, so its tensors have no names");
  const TensorNames& names = config.family->names;
  const int64_t q_end = config.heads * config.head_size;
  const int64_t k_end = q_end + config.kv_heads * config.head_size;

  std::vector<NamedTensor> tensors{{names.embedding, tensor_of(model.embedding)}};
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const auto add = [&](const std::string& name, const Tensor& tensor) {
      tensors.push_back({absl::StrCat(names.layers, layer, ".", name), tensor});
    };
    const Block& block = model.blocks[layer];
    const Tensor qkv = tensor_of(block.attention.qkv);
    add(names.attention_norm, tensor_of(block.attention_norm));
    add(names.q, qkv.slice(0, 0, q_end));
    add(names.k, qkv.slice(0, q_end, k_end));
    add(names.v, qkv.slice(0, k_end, config.qkv_width()));
    add(names.q_norm, tensor_of(block.attention.q_norm));
    add(names.k_norm, tensor_of(block.attention.k_norm));
    add(names.attention_output, tensor_of(block.attention.output));
    add(names.experts_norm, tensor_of(block.experts_norm));
    add(names.router, tensor_of(block.experts.router));

    const Tensor gate_up = tensor_of(block.experts.gate_up);
    const Tensor down = tensor_of(block.experts.down);
    if (layout == ExpertLayout::fused) {
      add(names.fused_gate_up, gate_up);
      add(names.fused_down, down);
      continue;
    }
    for (int64_t expert = 0; expert < config.experts; ++expert) {
      const std::string prefix = absl::StrCat(names.experts, expert, ".");
      add(prefix + names.gate, gate_up.select(0, expert).slice(0, 0, config.expert_width));
      add(prefix + names.up,
          gate_up.select(0, expert).slice(0, config.expert_width, 2 * config.expert_width));
      add(prefix + names.down, down.select(0, expert));
    }
  }
  tensors.push_back({names.final_norm, tensor_of(model.final_norm)});
  if (!config.tied_head) tensors.push_back({names.head, tensor_of(model.head)});
  return tensors;
}

void load_weights(const Decoder& model, const Path& folder) {
  const SafetensorsFile file = open_weights(folder);
  std::vector<NamedTensor> wanted = checkpoint_tensors(model, ExpertLayout::separate);
  const TensorNames& names = model.config().family->names;
  if (file.contains(absl::StrCat(names.layers, "0.", names.fused_gate_up))) {
    wanted = checkpoint_tensors(model, ExpertLayout::fused);
  }
  for (const NamedTensor& named : wanted) check_matches(file, named);
  check_all_used(file, wanted, names);

  for (const auto& [name, tensor] : wanted) {
    if (const SafetensorsFile::Entry& entry = file.entry(name); entry.dtype == tensor.dtype()) {
      tensor.upload(entry.bytes);
    } else {
      // As vectors, all tensors share one kernel.
      ops::copy(file.load(name, tensor.device()).reshape({-1}), tensor.reshape({-1}));
    }
  }
}

void save_pretrained(const Decoder& model, const Path& folder) {
  write_safetensors(folder / kWeightsFile, checkpoint_tensors(model, ExpertLayout::separate));
  const DecoderConfig& config = model.config();
  const std::string dtype = Json::quote(torch_name(model.dtype()));
  Json json = config.source.with("dtype", dtype)
                  .with("architectures", "[" + Json::quote(config.family->architecture) + "]");
  if (json["torch_dtype"].present()) json = json.with("torch_dtype", dtype);
  write_text(folder / "config.json", json.dump());
}

}  // namespace weft::nn
