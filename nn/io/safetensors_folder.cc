#include "weft/nn/io/safetensors_folder.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <set>
#include <system_error>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/json.h"

namespace weft::nn {
namespace {

constexpr const char* kOneFile = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";

/// A link whose target is gone counts, so that the error is about it.
bool is_there(const Path& path) {
  std::error_code unreadable;
  return std::filesystem::exists(std::filesystem::symlink_status(path, unreadable));
}

/// Says what to do with the weights that the folder has instead, if it has any.
[[noreturn]] void refuse_without_safetensors(const Path& folder) {
  const std::string lack = absl::StrCat(folder.string(), " has no ", kOneFile, " and no ", kIndex);
  std::set<Path> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable))
    names.insert(entry.path().filename());
  for (const Path& name : names) {
    const auto but = [&](const char* advice) { return FileError(lack + ", but " + name.string() + advice); };
    if (name.string().starts_with("pytorch_model") || name.extension() == ".pt" || name.extension() == ".pth")
      throw but(", a pickle, which can run code: load it with transformers, and call save_pretrained");
    if (name.extension() == ".gguf") throw but(", which is GGUF: get the safetensors that it was made from");
    if (name.extension() == ".safetensors")
      throw but(": rename it, or get the index if it is one of several");
  }
  throw FileError(lack + ": for random weights, give the path of its config.json");
}

size_t bytes_of(const TensorGroup& group) {
  size_t bytes = 0;
  for (const auto& tensor : group) bytes += element_count(tensor.shape) * size_of(tensor.dtype);
  return bytes;
}

}  // namespace

SafetensorsFolder::SafetensorsFolder(const Path& folder) : path_(folder / kOneFile) {
  if (is_there(path_)) {
    add(path_);
    return;
  }
  path_ = folder / kIndex;
  if (!is_there(path_)) refuse_without_safetensors(folder);
  add_indexed();
}

void SafetensorsFolder::add(const Path& path) {
  const auto file = std::make_shared<const SafetensorsFile>(path);
  for (const auto& [name, entry] : file->entries()) {
    if (const auto [known, is_new] = files_.emplace(name, file); !is_new)
      throw FileError(
          absl::StrCat(known->second->path().string(), " and ", path.string(), " both have ", name));
  }
}

void SafetensorsFolder::add_indexed() {
  const Json places = Json::read(path_)["weight_map"];
  std::set<std::string> opened;
  for (const std::string& tensor : places.keys()) {
    const std::string name = places[tensor].string();
    // Links are followed, since Hugging Face's cache is made of them.
    if (name.empty() || name == ".." || name.find_first_of(std::string_view("/\\\0", 3)) != std::string::npos)
      places[tensor].refuse("needs to be the name of a file in the same folder");
    if (opened.insert(name).second) add(path_.parent_path() / name);
    if (!contains(tensor)) places[tensor].refuse("but that file has no such tensor");
  }
}

const SafetensorsFile& SafetensorsFolder::file_of(const std::string& name) const {
  const auto found = files_.find(name);
  if (found == files_.end()) throw FileError(absl::StrCat(path_.string(), " has no tensor ", name));
  return *found->second;
}

void write_safetensors_folder(const Path& folder, const std::vector<TensorGroup>& groups,
                              const std::function<Tensor(size_t group)>& values, size_t shard_bytes) {
  struct Shard {
    TensorGroup tensors;
    size_t end = 0;
    size_t bytes = 0;
  };
  std::vector<Shard> shards(1);
  for (size_t group = 0; group < groups.size(); ++group) {
    if (shards.back().bytes > 0 && shards.back().bytes + bytes_of(groups[group]) > shard_bytes)
      shards.emplace_back();
    Shard& shard = shards.back();
    shard.tensors.insert(shard.tensors.end(), groups[group].begin(), groups[group].end());
    shard.end = group + 1;
    shard.bytes += bytes_of(groups[group]);
  }

  std::vector<std::string> places;
  size_t total = 0;
  for (size_t number = 1, group = 0; const Shard& shard : shards) {
    const std::string name = shards.size() == 1
                                 ? kOneFile
                                 : absl::StrFormat("model-%05d-of-%05d.safetensors", number++, shards.size());
    SafetensorsWriter writer(folder / name, shard.tensors);
    for (; group < shard.end; ++group) writer.write(values(group));
    writer.commit();
    for (const auto& tensor : shard.tensors)
      places.push_back(Json::quote(tensor.name) + ":" + Json::quote(name));
    total += shard.bytes;
  }
  if (shards.size() > 1) {
    const std::string index = absl::StrCat(R"({"metadata":{"total_size":)", total, R"(},"weight_map":{)",
                                           absl::StrJoin(places, ","), "}}");
    write_text(folder / kIndex, Json::parse(index, kIndex).dump());
  }
  // An earlier model's could be read instead of this one.
  const Path stale = folder / (shards.size() == 1 ? kIndex : kOneFile);
  if (is_there(stale) && std::remove(stale.c_str()) != 0) throw_file_error("remove", stale);
}

}  // namespace weft::nn
