#include "weft/nn/models/pretrained.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/adapt/adaptation_json.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/safetensors_folder.h"
#include "weft/nn/models/arrangement.h"
#include "weft/nn/models/weight_table.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// The spelling that the files use, or else the first, so that an error names the usual tensor.
const Spelling& spelling_in(const SafetensorsFolder& files, const Weight& weight) {
  const auto found = std::ranges::find_if(weight.spellings, [&](const Spelling& spelling) {
    return std::ranges::any_of(spelling, [&](const Piece& piece) { return files.contains(piece.name); });
  });
  return found == weight.spellings.end() ? weight.spellings.at(0) : *found;
}

void check_matches(const SafetensorsFolder& files, const Piece& piece, DType dtype) {
  const SafetensorsFile::Entry& entry = files.entry(piece.name);
  if (is_fp8(entry.dtype)) {
    throw FileError(absl::StrCat(
        files.file_of(piece.name).path().string(), ": ", piece.name, " is ", to_string(entry.dtype),
        ", and Weft does not apply the scales of FP8 weights: save it as F32, BF16 or F16"));
  }
  if (entry.shape == piece.shape && is_float(entry.dtype) == is_float(dtype)) return;
  throw FileError(absl::StrCat(files.file_of(piece.name).path().string(), ": ", piece.name, " is ",
                               to_string(entry.dtype), " ", to_string(entry.shape), ", config.json needs ",
                               is_float(dtype) ? "floats " : "integers ", to_string(piece.shape)));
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
    if (other.size() > 1 || !files.contains(name) || !used.insert(name).second) continue;
    if (have_equal_bytes(files.entry(name), files.entry(first.name))) continue;
    throw FileError(absl::StrCat(files.file_of(name).path().string(), ": ", name, " differs from ",
                                 first.name, ", but in config.json's model they are one weight",
                                 weight.name == "embedding" ? ", by tie_word_embeddings" : ""));
  }
}

/// Fills the vector `out` with the entry's elements from `offset` on.
void read_elements(const SafetensorsFile::Entry& entry, int64_t offset, const Tensor& out) {
  const int64_t width = size_of(entry.dtype);
  const std::span<const std::byte> bytes = entry.bytes.subspan(offset * width, out.elements() * width);
  read_mapped(bytes, [&] {
    if (entry.dtype == out.dtype()) return out.upload(bytes);
    ops::copy(Tensor::from_bytes(bytes, out.shape(), entry.dtype, out.device()), out);
  });
}

/// The elements of the weight's first spelling, piece after piece. As a vector, so that all weights share
/// their kernels.
Tensor stored_value(const Weight& weight, const Tensor& value) {
  ops::Check("a model's weight").shape(weight.name, value, weight.shape);
  return arranged(weight.spellings.at(0), ops::contiguous(value).reshape({value.elements()}));
}

void write_config(const ModelConfig& config, DType dtype, const Path& folder) {
  const char* half_name = dtype == bf16 ? "bfloat16" : "float16";
  const std::string name = Json::quote(dtype == f32 ? "float32" : half_name);
  Json json = config.source.with("dtype", name);
  if (json["torch_dtype"].present()) json = json.with("torch_dtype", name);
  if (!config.architecture.empty())
    json = json.with("architectures", "[" + Json::quote(config.architecture) + "]");
  for (const std::string& field : config.skipped_layer_fields) json = json.with(field, "0");
  write_text(folder / "config.json", as_stored(json).dump());
}

}  // namespace

WeightSource checkpoint_weights(const ModelConfig& config, std::vector<Weight> weights, const Path& folder) {
  SafetensorsFolder files(folder);
  std::set<std::string> used;
  for (Weight& weight : weights) {
    Spelling spelling = spelling_in(files, weight);
    for (const Piece& piece : spelling) {
      check_matches(files, piece, weight.dtype);
      used.insert(piece.name);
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
    for (const Piece& piece : table.covering(name, out, offset).spellings[0]) {
      const int64_t piece_end = piece_begin + element_count(piece.shape);
      const int64_t begin = std::max(piece_begin, offset);
      const int64_t end = std::min(piece_end, offset + out.elements());
      if (begin < end) {
        read_arranged(piece.arrangement, std::bind_front(read_elements, files.entry(piece.name)),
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
    return ops::cast(stored_value(weight, provide(weight)), weight.dtype);
  };
  create_folder(folder);
  write_safetensors_folder(folder, groups, values, options.shard_bytes);
  write_config(config, options.dtype, folder);
}

void save_pretrained(LanguageModel& model, const Path& folder) {
  save_pretrained(model.config(), model.config().weights(model.dtype()), parameters_of(model), folder,
                  {.dtype = model.dtype()});
}

}  // namespace weft::nn
