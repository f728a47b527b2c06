// The safetensors format: eight bytes of header length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "weft/jit/runtime/tensor.h"
#include "weft/nn/io/path.h"

namespace weft::nn {

class MappedFile;

/// The free text in a file's header.
using Metadata = std::map<std::string, std::string>;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A mapped file whose header has been checked: every tensor lies inside it, and has the size that its
/// shape and dtype give. A copy shares the mapping.
class SafetensorsFile {
 public:
  /// The format's own limit.
  static constexpr size_t kMaxHeaderBytes = 100'000'000;

  struct Entry {
    DType dtype;
    Shape shape;
    std::span<const std::byte> bytes;
  };

  explicit SafetensorsFile(const Path& path);

  [[nodiscard]] const Path& path() const { return path_; }
  [[nodiscard]] const std::map<std::string, Entry>& entries() const { return entries_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] bool contains(const std::string& name) const { return entries_.contains(name); }
  /// Throws a FileError that names a missing tensor.
  [[nodiscard]] const Entry& entry(const std::string& name) const;
  [[nodiscard]] Tensor load(const std::string& name, Device device) const;

 private:
  Path path_;
  std::shared_ptr<const MappedFile> file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// Only one tensor is on the host at a time. The file appears whole or not at all.
void write_safetensors(const Path& path, std::vector<NamedTensor> tensors, const Metadata& metadata = {});

}  // namespace weft::nn
