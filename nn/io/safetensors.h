// The safetensors format: eight bytes of header length, a JSON header, then the tensors' bytes.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "weft/jit/runtime/tensor.h"
#include "weft/nn/io/files.h"

namespace weft::nn {

/// The free text in a file's header.
using Metadata = std::map<std::string, std::string>;

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

/// A mapped file whose header has been checked: every tensor lies inside it, and has the size that its
/// shape and dtype give.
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
  MappedFile file_;
  std::map<std::string, Entry> entries_;
  Metadata metadata_;
};

/// Writes a file whose tensors are declared first, so that their values can come one at a time.
class SafetensorsWriter {
 public:
  struct Declaration {
    std::string name;
    DType dtype;
    Shape shape;
  };

  /// The format allows no gaps, so the tensors are aligned only if those with wider elements come first.
  SafetensorsWriter(const Path& path, const std::vector<Declaration>& tensors, Metadata metadata = {});

  /// The next one or more of the declared tensors.
  void write(const Tensor& values);
  /// Only now does the file appear.
  void commit();

 private:
  StagedFile file_;
  size_t declared_bytes_ = 0;
  size_t written_bytes_ = 0;
};

/// Only one tensor is on the host at a time. The file appears whole or not at all.
void write_safetensors(const Path& path, std::vector<NamedTensor> tensors, const Metadata& metadata = {});

}  // namespace weft::nn
