#include "weft/nn/models/pretrained.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <set>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/adapt/packed_spellings.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/arrangement.h"
#include "weft/nn/models/carried_tensors.h"
#include "weft/nn/models/saved_config.h"
#include "weft/nn/models/stored_tensor.h"
#include "weft/nn/models/weight_table.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// The spelling that the files use, or else the first, so that an error names the usual tensor.
const Spelling& spelling_in(const SafetensorsFolder& files, const Weight& weight) {
  const auto found = std::ranges::find_if(weight.spellings, [&](const Spelling& spelling) {
    return std::ranges::any_of(spelling, [&](const Piece& piece) { return holds(files, piece.name); });
  });
  return found == weight.spellings.end() ? weight.spellings.at(0) : *found;
}

/// Floats of 16 bits or more may be stored in any such dtype, or quantized.
bool is_wide_float(DType dtype) { return is_float(dtype) && !is_fp8(dtype); }

StoredTensor stored_for(const SafetensorsFolder& files, const Piece& piece, DType dtype) {
  return {files, piece.name, is_wide_float(dtype) ? StoredTensor::Decodes::yes : StoredTensor::Decodes::no};
}

void check_matches(const SafetensorsFolder& files, const StoredTensor& stored, const Piece& piece,
                   DType dtype) {
  const DType found = stored.dtype();
  const bool is_alike = is_fp8(found) || is_fp8(dtype) ? found == dtype : is_float(found) == is_float(dtype);
  if (is_alike && stored.shape() == piece.shape) return;
  const std::string start =
      absl::StrCat(files.file_of(stored.names()[0]).path().string(), ": ", piece.name, " is ");
  if (is_fp8(found) && is_wide_float(dtype)) {
    throw FileError(absl::StrCat(start, to_string(found), ", but Weft reads FP8 only as e4m3 with scales in ",
                                 scale_names(piece.name)[0]));
  }
  const std::string kind = is_wide_float(dtype) ? "floats" : is_float(dtype) ? to_string(dtype) : "integers";
  throw FileError(
      absl::StrCat(start, stored.is_decoded() ? "a quantized matrix" : to_string(found), " ",
                   to_string(stored.shape()), ", config.json needs ", kind, " ", to_string(piece.shape),
                   is_fp8(dtype) && !is_alike ? "; --experts float reads experts of any form" : ""));
}

bool have_equal_bytes(const SafetensorsFile::Entry& one, const SafetensorsFile::Entry& other) {
  bool are_equal = false;
  const auto compare = [&] { are_equal = std::ranges::equal(one.bytes, other.bytes); };
  read_mapped(one.bytes, [&] { read_mapped(other.bytes, compare); });
  return are_equal;
}

/// A file may hold a weight twice, as a tied head often is. Adds the second names to `used`.
void check_copies(const SafetensorsFolder& files, const Weight& weight, const Piece& first,
                  std::set<std::string>& used) {
  for (const Spelling& other : weight.spellings) {
    const std::string& name = other[0].name;
    if (other.size() > 1 || !files.contains(name) || !files.contains(first.name) || !used.insert(name).second)
      continue;
    if (have_equal_bytes(files.entry(name), files.entry(first.name))) continue;
    throw FileError(absl::StrCat(files.file_of(name).path().string(), ": ", name, " differs from ",
                                 first.name, ", but in config.json's model they are one weight",
                                 weight.name == "embedding" ? ", by tie_word_embeddings" : ""));
  }
}

/// The elements of the weight's first spelling, piece after piece. As a vector, so that all weights share
/// their kernels.
Tensor stored_value(const Weight& weight, const Tensor& value) {
  ops::Check("a model's weight").shape(weight.name, value, weight.shape);
  return arranged(weight.spellings.at(0), ops::contiguous(value).reshape({value.elements()}));
}

}  // namespace

WeightSource checkpoint_weights(const ModelConfig& config, std::vector<Weight> weights, const Path& folder) {
  SafetensorsFolder files(folder);
  std::set<std::string> used;
  for (Weight& weight : weights) {
    Spelling spelling = spelling_in(files, weight);
    for (const Piece& piece : spelling) {
      const StoredTensor stored = stored_for(files, piece, weight.dtype);
      check_matches(files, stored, piece, weight.dtype);
      used.insert(stored.names().begin(), stored.names().end());
    }
    if (spelling.size() == 1) check_copies(files, weight, spelling[0], used);
    weight.spellings = {std::move(spelling)};
  }
  // A tensor that the model has no place for, such as a bias, would have changed the result.
  for (const auto& [name, file] : files.files()) {
    if (used.contains(name) || config.ignores(name)) continue;
    throw FileError(absl::StrCat(file->path().string(), " has a tensor ", name,
                                 ", for which config.json's model has no place"));
  }

  return [files = std::move(files), table = WeightTable(std::move(weights))](
             const std::string& name, const Tensor& out, int64_t offset) {
    const Tensor flat = out.reshape({out.elements()});
    int64_t piece_begin = 0;
    const Weight& weight = table.covering(name, out, offset);
    for (const Piece& piece : weight.spellings[0]) {
      const int64_t piece_end = piece_begin + element_count(piece.shape);
      const int64_t begin = std::max(piece_begin, offset);
      const int64_t end = std::min(piece_end, offset + out.elements());
      if (begin < end) {
        read_arranged(piece.arrangement,
                      std::bind_front(&StoredTensor::read, stored_for(files, piece, weight.dtype)),
                      begin - piece_begin, flat.slice(0, begin - offset, end - offset));
      }
      piece_begin = piece_end;
    }
  };
}

WeightProvider parameters_of(Module& model, const std::function<Tensor(const Parameter&)>& tensor_of) {
  std::map<std::string, Parameter> parameters;
  model.for_each_parameter(
      [&](const std::string& name, const Parameter& parameter) { parameters[name] = parameter; });
  return [parameters = std::move(parameters), tensor_of](const Weight& weight) {
    const auto found = parameters.find(weight.name);
    if (found == parameters.end()) throw ValueError("the model has no parameter named " + weight.name);
    return tensor_of(found->second);
  };
}

std::vector<NamedTensor> checkpoint_tensors(const std::vector<Weight>& weights,
                                            const WeightProvider& provide) {
  std::vector<NamedTensor> tensors;
  for (const Weight& weight : weights) {
    const Tensor value = provide(weight);
    if (!value.defined()) continue;
    const Tensor flat = stored_value(weight, value);
    int64_t end = 0;
    for (const auto& [name, shape] : weight.spellings.at(0)) {
      end += element_count(shape);
      tensors.push_back({name, flat.slice(0, end - element_count(shape), end).reshape(shape)});
    }
  }
  return tensors;
}

void save_pretrained(const ModelConfig& config, std::vector<Weight> weights, const WeightProvider& provide,
                     const Path& folder, const SaveOptions& options) {
  save_pretrained(config, std::move(weights), provide, folder, options, {});
}

void save_pretrained(const ModelConfig& config, std::vector<Weight> weights, const WeightProvider& provide,
                     const Path& folder, const SaveOptions& options, const CarriedTensors& carried) {
  // Such a folder has no section of Weft's, in which to note the source's names for a later export.
  if (!published_quantization(config, weights).empty()) prefer_source_names(config.source, weights);
  if (options.writes) std::ranges::move(carried.weights(options.dtype), std::back_inserter(weights));
  std::ranges::stable_sort(weights, std::greater{},
                           [](const Weight& weight) { return size_of(weight.dtype); });
  if (!options.writes) {
    for (const Weight& weight : weights) provide(weight);
    return;
  }
  std::vector<TensorGroup> groups;
  for (const Weight& weight : weights) {
    TensorGroup& group = groups.emplace_back();
    for (const auto& [name, shape] : weight.spellings.at(0)) group.push_back({name, weight.dtype, shape});
  }
  const auto values = [&](size_t number) {
    const Weight& weight = weights[number];
    const Tensor unchanged = carried.value(weight);
    return unchanged.defined() ? unchanged : ops::cast(stored_value(weight, provide(weight)), weight.dtype);
  };
  create_folder(folder);
  write_safetensors_folder(folder, groups, values, options.shard_bytes);
  carried.write_processors(folder);
  const SavedAs saved{options.dtype, !carried.empty(), published_quantization(config, weights)};
  write_text(folder / "config.json", saved_config(config, saved).dump());
}

void save_pretrained(LanguageModel& model, const Path& folder) {
  save_pretrained(model.config(), model.config().weights(model.dtype()), parameters_of(model), folder,
                  {.dtype = model.dtype()});
}

}  // namespace weft::nn
