// PEFT stores A [r,K] and B [N,r] for each module, and a module is a tensor of the base checkpoint: one
// projection, several that lie side by side, or one of an expert. For a parameter that holds all E experts it
// stores A [E·r,K], expert by expert, and B [N,r·E], rank by rank. So each of Weft's adapters is looked up by
// the checkpoint's names for the rows that it updates. B's rows are in the checkpoint's order, and neither
// factor changes if the parameter is transposed.
#include "weft/nn/adapt/peft_reader.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <regex>
#include <set>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/peft.h"
#include "weft/nn/io/safetensors.h"
#include "weft/nn/models/arrangement.h"
#include "weft/nn/models/config_fields.h"

namespace weft::nn {
namespace {

/// In the names of a multimodal model's text model.
constexpr const char* kNested = ".language_model.";

Json read_peft_config(const Path& folder) {
  const Json json = Json::read(folder / kPeftConfig);
  if (json["peft_type"].string() != "LORA") json["peft_type"].refuse("but Weft supports only \"LORA\"");
  for (const char* field : {"use_dora", "use_qalora", "lora_bias", "fan_in_fan_out"})
    require_default(json[field], "false");
  require_default(json["bias"], R"("none")");
  for (const char* field : {"layer_replication", "alora_invocation_tokens", "arrow_config"}) {
    if (json[field].present()) json[field].refuse("which Weft does not support");
  }
  const std::set<std::string> leave_the_base{"gaussian", "eva", "orthogonal"};
  if (const Json start = json["init_lora_weights"];
      start.is_string() && !leave_the_base.contains(start.string()))
    start.refuse("which changes the base model: have PEFT convert the adapters to plain LoRA");
  return json;
}

/// The value of the first pattern that matches the end of a module's name.
double value_for(const std::string& name, const Json& patterns, double usual) {
  for (const std::string& pattern : patterns.present() ? patterns.keys() : std::vector<std::string>()) {
    try {
      if (std::regex_match(name, std::regex(R"((.*\.)?()" + pattern + ")")))
        return read_positive(patterns[pattern]);
    } catch (const std::regex_error&) {
      patterns[pattern].refuse("but its key is no regular expression");
    }
  }
  return usual;
}

}  // namespace

class PeftAdapters::Index {
 public:
  Index(const ModelConfig& config, const Path& folder)
      : json_(read_peft_config(folder)), file_(folder / kPeftWeights) {
    const double dropout = json_["lora_dropout"].present() ? read_dropout(json_["lora_dropout"]) : 0;
    usual_ = {read_size(json_["r"]), read_positive(json_["lora_alpha"]), dropout,
              json_["use_rslora"].flag_or(false)};

    LoraOptions lora = usual_;
    lora.rank = 0;
    for (const Origin& origin : adapter_origins(config)) {
      Adapter& adapter = adapters_[origin.module] = {origin};
      find_factors(adapter);
      for (const StoredFactors& stored : adapter.stored) lora.rank = std::max(lora.rank, stored.rank);
      if (!adapter.stored.empty() && std::ranges::count(adaptation.targets, origin.target()) == 0)
        adaptation.targets.push_back(origin.target());
    }
    for (const auto& [name, entry] : file_.entries()) {
      if (!used_.contains(name))
        throw FileError(
            absl::StrCat(file_.path().string(), " has a tensor ", name, " of shape ", to_string(entry.shape),
                         ", which is no LoRA factor of a projection that Weft adapts in this model"));
    }
    if (used_.empty()) throw FileError(file_.path().string() + " has no tensors");
    if (lora.rank != usual_.rank) lora.alpha *= usual_.factor() / lora.factor();
    std::ranges::sort(adaptation.targets);
    adaptation.lora = lora;
  }

  /// The whole of a parameter such as "….q_adapter.a", or nothing if it is no factor.
  [[nodiscard]] std::vector<float> values(const std::string& name) const {
    const size_t dot = name.rfind('.');
    const auto found = adapters_.find(name.substr(0, dot));
    if (found == adapters_.end() || !(name.ends_with(".a") || name.ends_with(".b"))) return {};
    const auto& [origin, all_stored] = found->second;
    const bool is_a = name.ends_with(".a");
    const LoraOptions& lora = adaptation.lora.value();
    const int64_t inputs = origin.whole.back();
    const int64_t each = lora.rank * (is_a ? inputs : origin.rows);
    std::vector<float> whole(experts_of(origin) * each);
    std::map<std::string, std::vector<float>> loaded;
    for (const StoredFactors& stored : all_stored) {
      const std::string tensor = peft_tensor(stored.module, is_a ? 'A' : 'B');
      if (!loaded.contains(tensor)) loaded[tensor] = load(tensor);
      const std::vector<float>& from = loaded[tensor];
      float* to = &whole[stored.expert * each];
      if (is_a) {
        std::copy_n(&from[stored.first_a_row * inputs], stored.rank * inputs, to);
        continue;
      }
      const int64_t columns = file_.entry(tensor).shape[1];
      for (int64_t row = 0; row < origin.rows; ++row) {
        const float* first = &from[stored.b_row(row) * columns + stored.first_b_column];
        for (int64_t r = 0; r < stored.rank; ++r)
          to[row * lora.rank + r] =
              static_cast<float>(first[r * stored.column_stride] * (stored.scale / lora.factor()));
      }
    }
    return whole;
  }

  Adaptation adaptation;

 private:
  /// Where a module has the factors of one expert of an adapter, or of its only matrix.
  struct StoredFactors {
    std::string module;
    int64_t expert = 0;
    int64_t rank = 0;
    double scale = 1;
    /// A's rows are consecutive. B's columns are `column_stride` apart.
    int64_t first_a_row = 0;
    int64_t first_b_row = 0;
    int64_t first_b_column = 0;
    int64_t column_stride = 1;
    Arrangement arrangement;

    [[nodiscard]] int64_t b_row(int64_t row) const {
      return interleaved_index(arrangement, first_b_row + row);
    }
  };

  struct Adapter {
    Origin origin;
    std::vector<StoredFactors> stored;
  };

  static int64_t experts_of(const Origin& origin) { return origin.whole.size() == 3 ? origin.whole[0] : 1; }

  [[nodiscard]] std::vector<float> load(const std::string& tensor) const {
    return file_.load(tensor, Device::cpu()).to_floats();
  }

  /// Adapters may have been trained on a multimodal model's text model alone.
  [[nodiscard]] std::string name_in_file(absl::string_view name) const {
    return is_nested_ ? std::string(name) : absl::StrReplaceAll(name, {{kNested, "."}});
  }

  /// The rows of A, if the module has factors for a matrix of this size, and else 0.
  int64_t claim(const std::string& module, int64_t outputs, int64_t inputs) {
    const std::string a = peft_tensor(module, 'A');
    const std::string b = peft_tensor(module, 'B');
    if (!file_.contains(a) || !file_.contains(b) || file_.entry(a).shape.empty()) return 0;
    const int64_t rank = file_.entry(a).shape[0];
    if (rank == 0 || file_.entry(a).shape != Shape{rank, inputs} ||
        file_.entry(b).shape != Shape{outputs, rank})
      return 0;
    used_.insert({a, b});
    return rank;
  }

  [[nodiscard]] double scale_of(const std::string& name, int64_t rank) const {
    return LoraOptions{rank, value_for(name, json_["alpha_pattern"], usual_.alpha), 0, usual_.rank_stabilized}
        .factor();
  }

  void find_factors(Adapter& adapter) {
    for (const Spelling& spelling : adapter.origin.spellings) {
      if (spelling[0].shape.size() == 3) {
        find_fused(spelling[0], adapter);
      } else {
        find_modules(spelling, adapter);
      }
      if (!adapter.stored.empty()) return;
    }
  }

  void find_modules(const Spelling& spelling, Adapter& adapter) {
    const Origin& origin = adapter.origin;
    const int64_t rows_of_an_expert = origin.whole[origin.whole.size() - 2];
    int64_t end = 0;
    for (const Piece& piece : spelling) {
      const int64_t begin = std::exchange(end, end + piece.shape[0]);
      const int64_t expert = begin / rows_of_an_expert;
      const int64_t first = expert * rows_of_an_expert + origin.first_row;
      if (first < begin || first + origin.rows > end) continue;
      const std::string module = name_in_file(absl::StripSuffix(piece.name, ".weight"));
      if (const int64_t rank = claim(module, piece.shape[0], origin.whole.back()); rank > 0) {
        const StoredFactors all{module,        expert, rank, scale_of(module, rank), 0,
                                first - begin, 0,      1,    piece.arrangement};
        adapter.stored.push_back(own_block(all, origin.rows));
      }
    }
  }

  void find_fused(const Piece& parameter, Adapter& adapter) {
    const Origin& origin = adapter.origin;
    const int64_t experts = origin.whole[0];
    const std::string name = name_in_file(parameter.name);
    // PEFT wraps the module once for each of its parameters, and their shapes tell which is which.
    for (const char* wrapper : {"", ".base_layer"}) {
      const std::string module = name.substr(0, name.rfind('.')) + wrapper;
      const int64_t all = claim(module, origin.whole[1], origin.whole[2]);
      if (all == 0) continue;
      if (all % experts != 0)
        throw FileError(
            absl::StrCat(file_.path().string(), ": ", module, " is not for ", experts, " experts"));
      const int64_t rank = all / experts;
      StoredFactors stored = own_block(
          {module, 0, rank, scale_of(name, rank), 0, origin.first_row, 0, experts, parameter.arrangement},
          origin.rows);
      for (; stored.expert < experts; ++stored.expert, ++stored.first_b_column, stored.first_a_row += rank)
        adapter.stored.push_back(stored);
    }
  }

  /// Weft's own export joins adapters, such as those of gate and up, with a block-diagonal B. They come apart
  /// again: if `rows` of B use only one block of the usual rank, the result is that block.
  [[nodiscard]] StoredFactors own_block(StoredFactors stored, int64_t rows) const {
    const std::string tensor = peft_tensor(stored.module, 'B');
    const Shape& shape = file_.entry(tensor).shape;
    if (rows == shape[0] || stored.rank == usual_.rank || stored.rank % usual_.rank != 0) return stored;
    const std::vector<float> b = load(tensor);
    const int64_t width = usual_.rank * stored.column_stride;
    std::set<int64_t> used;
    for (int64_t row = 0; row < rows; ++row) {
      const float* values = &b[stored.b_row(row) * shape[1]];
      for (int64_t column = 0; column < shape[1]; ++column) {
        if (values[column] != 0) used.insert(column / width);
      }
    }
    if (used.size() > 1) return stored;
    const int64_t block = used.empty() ? stored.first_b_row * (shape[1] / width) / shape[0] : *used.begin();
    stored.rank = usual_.rank;
    stored.first_a_row = block * usual_.rank;
    stored.first_b_column = block * width;
    return stored;
  }

  Json json_;
  SafetensorsFile file_;
  bool is_nested_ = std::ranges::any_of(
      file_.entries(), [](const auto& entry) { return entry.first.find(kNested) != std::string::npos; });
  /// As the config has them, without its patterns.
  LoraOptions usual_;
  /// By the name of Weft's module.
  std::map<std::string, Adapter> adapters_;
  std::set<std::string> used_;
};

bool has_peft_adapters(const Path& folder) {
  std::error_code unreadable;
  return std::filesystem::exists(folder / kPeftConfig, unreadable);
}

PeftAdapters::PeftAdapters(const ModelConfig& config, const Path& folder)
    : index_(std::make_shared<const Index>(config, folder)) {}

const Adaptation& PeftAdapters::adaptation() const { return index_->adaptation; }

WeightSource PeftAdapters::over(WeightSource others) const {
  return [index = index_, others = std::move(others)](const std::string& name, const Tensor& out,
                                                      int64_t offset) {
    const std::vector<float> whole = index->values(name);
    if (whole.empty()) return others(name, out, offset);
    copy_elements(Tensor::from_bytes(std::as_bytes(std::span(whole)), {std::ssize(whole)}, f32, out.device()),
                  offset, out);
  };
}

}  // namespace weft::nn
