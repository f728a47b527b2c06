// The weights of a Hugging Face folder: model.safetensors, or several files and an index that names them.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "weft/nn/io/safetensors.h"
#include "weft/nn/io/safetensors_writer.h"

namespace weft::nn {

/// All of a folder's tensors, mapped. A copy shares the mappings.
class SafetensorsFolder {
 public:
  explicit SafetensorsFolder(const Path& folder);

  /// Each tensor's name, with the file that holds it.
  [[nodiscard]] const auto& files() const { return files_; }
  [[nodiscard]] bool contains(const std::string& name) const { return files_.contains(name); }
  /// These throw a FileError that names a missing tensor.
  [[nodiscard]] const SafetensorsFile& file_of(const std::string& name) const;
  [[nodiscard]] const SafetensorsFile::Entry& entry(const std::string& name) const {
    return file_of(name).entry(name);
  }

 private:
  void add(const Path& path);
  void add_indexed();

  /// The one file, or the index.
  Path path_;
  std::map<std::string, std::shared_ptr<const SafetensorsFile>> files_;
};

/// Tensors of one dtype whose values come together, one after another.
using TensorGroup = std::vector<SafetensorsWriter::Declaration>;

/// Writes the groups in order, asking `values` for each by its number. No file has over `shard_bytes`,
/// unless one group has.
void write_safetensors_folder(const Path& folder, const std::vector<TensorGroup>& groups,
                              const std::function<Tensor(size_t group)>& values, size_t shard_bytes);

}  // namespace weft::nn
