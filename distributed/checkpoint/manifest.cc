#include "weft/distributed/checkpoint/manifest.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>
#include <span>

namespace weft::distributed {
namespace {

using nn::Json;

constexpr const char* kFormat = "weft checkpoint";
constexpr int64_t kMaxRanks = 1 << 20;
constexpr int64_t kMaxElements = int64_t{1} << 48;

/// Keeps its keys in the order in which they were given.
using Written = nlohmann::ordered_json;

Written write_cut(const Cut& cut) {
  Written ranks = Written::array();
  for (const std::vector<Interval>& held : cut.intervals) {
    Written& intervals = ranks.emplace_back(Written::array());
    for (const auto& [begin, end] : held) intervals.push_back({begin, end});
  }
  return {{"axis", cut.axis == Axis::tensor ? "tensor" : "expert"},
          {"dimension", cut.dimension},
          {"intervals", ranks}};
}

Written write_parameter(const SavedParameter& saved) {
  Written cuts = Written::array();
  for (const Cut& cut : saved.distribution.cuts) cuts.push_back(write_cut(cut));
  Written json{{"name", saved.name},
               {"shape", saved.shape},
               {"dtype", weft::to_string(saved.dtype)},
               {"frozen", saved.frozen},
               {"fully_sharded", saved.distribution.fully_sharded},
               {"cuts", cuts},
               {"buffers", saved.buffers},
               {"steps", saved.steps ? Written(*saved.steps) : Written()}};
  if (saved.moments_dtype != f32) json["moments_dtype"] = weft::to_string(saved.moments_dtype);
  return json;
}

/// Whether the product of `sizes`, with zeros left out, is at most `limit`.
bool product_within(const std::vector<int64_t>& sizes, int64_t limit) {
  for (const int64_t size : sizes) limit /= std::max<int64_t>(size, 1);
  return limit > 0;
}

MeshShape read_mesh(const Json& json) {
  const auto size = [&](const char* axis) { return static_cast<int>(json[axis].integer(1, kMaxRanks)); };
  const MeshShape mesh{size("replicas"), size("shards"), size("experts"), size("tensors")};
  if (!product_within({mesh.replicas, mesh.shards, mesh.experts, mesh.tensors}, kMaxRanks)) {
    json.refuse(absl::StrCat("needs at most ", kMaxRanks, " ranks"));
  }
  return mesh;
}

DType read_dtype(const Json& name) {
  for (const DType dtype : kDTypes) {
    if (name.string() == weft::to_string(dtype)) return dtype;
  }
  name.refuse("which is no dtype");
}

Cut read_cut(const Json& json) {
  const std::string axis = json["axis"].string();
  if (axis != "tensor" && axis != "expert") json["axis"].refuse("needs to be tensor or expert");
  Cut cut{.axis = axis == "tensor" ? Axis::tensor : Axis::expert,
          .dimension = static_cast<int>(json["dimension"].integer(0, Tensor::kMaxRank - 1))};
  for (const Json& rank : json["intervals"].items()) {
    cut.intervals.emplace_back();
    for (const Json& interval : rank.items()) {
      const std::vector<int64_t> ends = interval.integers(0, kMaxElements);
      if (ends.size() != 2 || ends[0] > ends[1]) interval.refuse("needs a begin and an end");
      cut.intervals.back().push_back({ends[0], ends[1]});
    }
  }
  return cut;
}

/// The whole's shape with what the cuts add past its ends.
Shape padded_shape(const SavedParameter& saved) {
  Shape shape = saved.shape;
  for (const Cut& cut : saved.distribution.cuts) {
    if (cut.dimension >= std::ssize(shape)) continue;
    for (const Interval& interval : cut.intervals | std::views::join)
      shape[cut.dimension] = std::max(shape[cut.dimension], interval.end);
  }
  return shape;
}

SavedParameter read_parameter(const Json& json, const MeshShape& mesh) {
  SavedParameter saved{.name = json["name"].string(),
                       .shape = json["shape"].integers(),
                       .dtype = read_dtype(json["dtype"]),
                       .distribution = {.fully_sharded = json["fully_sharded"].flag()},
                       .frozen = json["frozen"].flag()};
  if (saved.shape.size() > Tensor::kMaxRank || !product_within(saved.shape, kMaxElements)) {
    json["shape"].refuse("which is too large");
  }
  for (const Json& cut : json["cuts"].items()) saved.distribution.cuts.push_back(read_cut(cut));
  if (!product_within(padded_shape(saved), kMaxElements)) json["cuts"].refuse("whose padding is too large");
  try {
    static_cast<void>(Piece(saved.shape, saved.distribution, mesh));
  } catch (const ShapeError& error) {
    json["cuts"].refuse(absl::StrCat("which do not fit: ", error.what()));
  }
  if (json["steps"].present()) saved.steps = json["steps"].integer();
  if (const Json dtype = json["moments_dtype"]; dtype.present()) {
    if (dtype.string() != "bf16") dtype.refuse("needs to be bf16");
    saved.moments_dtype = bf16;
  }
  // Without a count of steps there are no moments.
  const auto allowed = std::span(Buffers::kNames).first(saved.steps ? Buffers::kNames.size() : 2);
  for (const Json& buffer : json["buffers"].items()) {
    saved.buffers.push_back(buffer.string());
    if (std::ranges::count(allowed, saved.buffers.back()) == 0)
      buffer.refuse("which this parameter cannot have");
  }
  if (saved.buffers.empty() || saved.buffers[0] != Buffers::kValue)
    json["buffers"].refuse("needs to start with value");
  return saved;
}

}  // namespace

bool is_checkpoint(const nn::Path& folder) {
  std::error_code unreadable;
  return std::filesystem::exists(folder / kManifestFile, unreadable);
}

std::string tensor_file(bool frozen, int rank) {
  return absl::StrFormat("%s-%05d.safetensors", frozen ? "frozen" : "rank", rank);
}

Tensor& Buffers::operator[](const std::string& name) {
  if (name == kValue) return value;
  if (name == "master") return state.master;
  optim::Moments& moments = state.moments.value();
  if (name == "first_moment") return moments.first;
  return name == "second_moment" ? moments.second : moments.largest_second;
}

std::vector<std::string> Buffers::present() {
  std::vector<std::string> names;
  for (const char* name : std::span(kNames).first(state.moments ? kNames.size() : 2)) {
    if ((*this)[name].defined()) names.emplace_back(name);
  }
  return names;
}

DType SavedParameter::dtype_of(const std::string& buffer) const {
  if (buffer == Buffers::kValue) return dtype;
  return buffer == "master" ? f32 : moments_dtype;
}

Manifest Manifest::parse(const Json& json) {
  if (json["format"].string() != kFormat)
    json["format"].refuse(absl::StrCat("needs to be \"", kFormat, "\""));
  Manifest manifest{.step = json["step"].integer(), .mesh = read_mesh(json["mesh"])};
  for (const std::string& key : json["notes"].keys()) manifest.notes[key] = json["notes"][key].string();
  std::set<std::string> names;
  for (const Json& entry : json["parameters"].items()) {
    manifest.parameters.push_back(read_parameter(entry, manifest.mesh));
    if (!names.insert(manifest.parameters.back().name).second) entry["name"].refuse("which comes twice");
  }
  return manifest;
}

std::string Manifest::text() const {
  // What needs nothing of version 2 stays readable for Weft 0.1.
  const bool is_all_f32 =
      std::ranges::count(parameters, f32, &SavedParameter::moments_dtype) == std::ssize(parameters);
  Written json{{"format", kFormat},
               {"version", is_all_f32 ? 1 : kVersion},
               {"step", step},
               {"mesh",
                {{"replicas", mesh.replicas},
                 {"shards", mesh.shards},
                 {"experts", mesh.experts},
                 {"tensors", mesh.tensors}}},
               {"notes", notes},
               {"parameters", Written::array()}};
  for (const SavedParameter& saved : parameters) json["parameters"].push_back(write_parameter(saved));
  return json.dump(1, ' ', /*ensure_ascii=*/false, Written::error_handler_t::replace) + "\n";
}

}  // namespace weft::distributed
