#include "weft/nn/adapt/packed_spellings.h"

#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "weft/nn/adapt/adapt.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/models/stored_tensor.h"

namespace weft::nn {
namespace {

/// By the parameter's own name, such as "codes".
using PackedSpellings = std::map<std::string, std::vector<Spelling>>;

/// The pieces that hold just the origin's rows. There are none if a piece has others too.
Spelling pieces_of(const Origin& origin, const Spelling& spelling) {
  if (origin.rows == origin.whole[1]) return spelling;
  Spelling pieces;
  if (spelling[0].shape != Shape{origin.rows, origin.whole[2]}) return pieces;
  for (int64_t i = origin.first_row / origin.rows; i < std::ssize(spelling);
       i += origin.whole[1] / origin.rows)
    pieces.push_back(spelling[i]);
  return pieces;
}

/// Each piece with one element for `rows` by `columns` of its own, and with another name.
Spelling in_blocks(Spelling pieces, int64_t rows, int64_t columns,
                   const std::function<std::string(const std::string&)>& rename) {
  for (auto& [name, shape] : pieces) {
    name = rename(name);
    shape[shape.size() - 2] = ceil_div(shape[shape.size() - 2], rows);
    shape.back() = ceil_div(shape.back(), columns);
  }
  return pieces;
}

void add_awq(const Spelling& floats, int64_t group, PackedSpellings& spellings) {
  if (floats[0].shape.size() != 2) return;
  const auto add = [&](const char* part, const char* tensor, int64_t inputs, int64_t outputs) {
    Spelling pieces =
        in_blocks(floats, outputs, inputs, [&](const auto& name) { return awq_name(name, tensor); });
    for (Piece& piece : pieces) std::ranges::reverse(piece.shape);
    spellings[part].push_back(std::move(pieces));
  };
  add("codes", "qweight", 1, 8);
  add("zeros", "qzeros", group, 8);
  add("scales", "scales", group, 1);
}

/// The codes take the place of the floats, and have their scales beside them.
void add_scaled(const Spelling& floats, const Quantization& quantization, PackedSpellings& spellings) {
  const auto [scheme, block] = quantization;
  const bool is_fp8 = scheme == ops::Scheme::fp8;
  spellings["codes"].push_back(in_blocks(floats, 1, is_fp8 ? 1 : 2, std::identity()));
  for (size_t i = 0; i < scale_names(floats[0].name).size(); ++i) {
    spellings["scales"].push_back(
        in_blocks(floats, is_fp8 ? block : 1, block, [&](const auto& name) { return scale_names(name)[i]; }));
  }
}

/// gpt-oss's blocks and scales are interleaved as its floats are, but not transposed.
void add_blocks(const Piece& floats, int64_t block, PackedSpellings& spellings) {
  Arrangement arrangement = floats.arrangement;
  arrangement.transposed = false;
  arrangement.shape.back() /= block;
  Shape shape = arrangement.shape;
  spellings["scales"].push_back({{floats.name + "_scales", shape, arrangement}});
  arrangement.shape.back() *= block / 2;
  shape.push_back(block / 2);
  spellings["codes"].push_back({{floats.name + "_blocks", shape, arrangement}});
}

PackedSpellings spell(const Origin& origin, const Quantization& quantization) {
  PackedSpellings spellings;
  for (const Spelling& spelling : origin.spellings) {
    const Spelling floats = pieces_of(origin, spelling);
    if (floats.empty()) continue;
    if (!floats[0].arrangement.keeps_order()) {
      if (quantization.scheme == ops::Scheme::mxfp4 && floats.size() == 1)
        add_blocks(floats[0], quantization.block, spellings);
    } else if (quantization.scheme == ops::Scheme::awq) {
      add_awq(floats, quantization.block, spellings);
    } else {
      add_scaled(floats, quantization, spellings);
    }
  }
  return spellings;
}

/// transformers takes every other linear layer and every other stack of experts to be quantized.
std::vector<std::string> float_modules(const std::vector<Weight>& weights) {
  std::set<std::string> modules{"lm_head"};
  for (const Weight& weight : weights) {
    if (weight.name.ends_with(".codes") || weight.name.ends_with(".scales")) continue;
    for (const auto& [name, shape] : weight.spellings.at(0)) {
      const bool is_matrix = shape.size() == 2 && name.ends_with(".weight");
      if (const size_t at = name.find(".experts.");
          at != std::string::npos && (is_matrix || shape.size() == 3)) {
        modules.insert(name.substr(0, at) + ".experts");
      } else if (is_matrix) {
        modules.emplace(absl::StripSuffix(name, ".weight"));
      }
    }
  }
  return {modules.begin(), modules.end()};
}

}  // namespace

void spell_packed_experts(const ModelConfig& config, std::vector<Weight>& weights) {
  const std::optional<Quantization>& quantization = config.adaptation.experts;
  if (!quantization || quantization->scheme == ops::Scheme::nf4) return;
  std::map<std::string, Weight*> by_name;
  for (Weight& weight : weights) by_name[weight.name] = &weight;
  for (const Origin& origin : origins(config).packed) {
    for (auto& [part, spellings] : spell(origin, *quantization))
      by_name.at(origin.module + "." + part)->spellings = std::move(spellings);
  }
}

std::string published_quantization(const ModelConfig& config, const std::vector<Weight>& weights) {
  if (!config.adaptation.experts || config.adaptation.lora || config.architecture.empty()) return "";
  const Quantization quantization = *config.adaptation.experts;
  const auto is_published = [&](const Weight& weight) {
    if (!weight.name.ends_with(".codes")) return true;
    const std::string& name = weight.spellings.at(0)[0].name;
    return quantization.scheme == ops::Scheme::fp8 ? name != weight.name : name.ends_with("_blocks");
  };
  if (!std::ranges::all_of(weights, is_published)) return "";
  const std::string method =
      quantization.scheme == ops::Scheme::mxfp4
          ? R"("mxfp4")"
          : absl::StrFormat(
                R"("fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [%d, %d])",
                quantization.block, quantization.block);
  return absl::StrFormat(R"({"quant_method": %s, "modules_to_not_convert": %s})", method,
                         spell_names(float_modules(weights)));
}

}  // namespace weft::nn
