#include "weft/nn/io/safetensors.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <set>
#include <tuple>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"
#include "weft/nn/io/foreign_files.h"
#include "weft/nn/io/json.h"
#include "weft/nn/io/safetensors_writer.h"

namespace weft::nn {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

constexpr const char* kMetadataKey = "__metadata__";

DType read_dtype(const Json& field) {
  const std::string name = field.string();
  // Scales that are powers of two. Weft has no such dtype, and reads their exponents as bytes.
  if (name == "F8_E8M0") return u8;
  for (const ir::DTypeInfo& known : ir::kDTypeTable) {
    if (name == known.safetensors) return known.dtype;
  }
  field.refuse("which Weft does not read: save the tensor as F32, BF16 or F16");
}

SafetensorsFile::Entry read_entry(const Json& entry, std::span<const std::byte> data) {
  const DType dtype = read_dtype(entry["dtype"]);
  const Shape shape = entry["shape"].integers();
  if (shape.size() > Tensor::kMaxRank) {
    entry["shape"].refuse(absl::StrCat("needs at most ", Tensor::kMaxRank, " dimensions"));
  }
  int64_t size = size_of(dtype);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(size, extent, &size)) entry["shape"].refuse("which is too large for any file");
  }

  const Json offsets = entry["data_offsets"];
  const std::vector<int64_t> range = offsets.integers();
  if (range.size() != 2 || range[1] - range[0] != size) {
    offsets.refuse(
        absl::StrCat("needs to span the ", size, " bytes of ", to_string(dtype), " ", to_string(shape)));
  }
  if (std::cmp_greater(range[1], data.size())) {
    offsets.refuse(absl::StrCat("but the data ends at ", data.size(), ": the file is cut short"));
  }
  return {dtype, shape, data.subspan(range[0], size)};
}

void check_disjoint(const std::map<std::string, SafetensorsFile::Entry>& entries, const Path& path) {
  std::vector<std::tuple<const std::byte*, size_t, const std::string*>> spans;
  for (const auto& [name, entry] : entries) {
    if (!entry.bytes.empty()) spans.emplace_back(entry.bytes.data(), entry.bytes.size(), &name);
  }
  std::ranges::sort(spans);
  for (size_t i = 1; i < spans.size(); ++i) {
    const auto& [begin, size, name] = spans[i - 1];
    const auto& [next_begin, next_size, next_name] = spans[i];
    if (begin + size > next_begin) {
      throw FileError(absl::StrCat(path.string(), ": the tensors ", *name, " and ", *next_name, " overlap"));
    }
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : path_(path), file_(std::make_shared<MappedFile>(path)) {
  const std::span<const std::byte> bytes = file_->bytes();
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  uint64_t header_size = 0;
  Json header;
  read_mapped(bytes, [&] {
    if (bytes.size() >= sizeof header_size) std::memcpy(&header_size, bytes.data(), sizeof header_size);
    if (header_size == 0 || header_size > kMaxHeaderBytes ||
        sizeof header_size + header_size > bytes.size()) {
      refuse_foreign_file(text, path);
      throw FileError(absl::StrCat(path.string(), " is cut short, or is not a safetensors file: it has ",
                                   bytes.size(), " bytes, and gives its header's length as ", header_size));
    }
    header = Json::parse(text.substr(sizeof header_size, header_size), path.string());
  });
  const std::span<const std::byte> data = bytes.subspan(sizeof header_size + header_size);
  for (const std::string& name : header.keys()) {
    if (name != kMetadataKey) entries_.emplace(name, read_entry(header[name], data));
  }
  check_disjoint(entries_, path);
  if (const Json notes = header[kMetadataKey]; notes.present()) {
    for (const std::string& key : notes.keys()) metadata_.emplace(key, notes[key].string());
  }
}

const SafetensorsFile::Entry& SafetensorsFile::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) throw FileError(absl::StrCat(path_.string(), " has no tensor ", name));
  return found->second;
}

Tensor SafetensorsFile::load(const std::string& name, Device device) const {
  const Entry& stored = entry(name);
  Tensor tensor;
  read_mapped(stored.bytes,
              [&] { tensor = Tensor::from_bytes(stored.bytes, stored.shape, stored.dtype, device); });
  return tensor;
}

SafetensorsWriter::SafetensorsWriter(const Path& path, const std::vector<Declaration>& tensors,
                                     Metadata metadata)
    : file_(path) {
  // transformers refuses a file that does not name a framework.
  metadata.emplace("format", "pt");
  std::vector<std::string> notes;
  for (const auto& [key, text] : metadata) notes.push_back(Json::quote(key) + ":" + Json::quote(text));
  std::string header = absl::StrCat("{", Json::quote(kMetadataKey), ":{", absl::StrJoin(notes, ","), "}");
  std::set<std::string_view> names{kMetadataKey};
  for (const auto& [name, dtype, shape] : tensors) {
    if (!names.insert(name).second) throw ValueError("write_safetensors: the name " + name + " is taken");
    const size_t begin = declared_bytes_;
    declared_bytes_ += element_count(shape) * size_of(dtype);
    absl::StrAppend(&header, ",", Json::quote(name), R"(:{"dtype":")", ir::info(dtype).safetensors,
                    R"(","shape":[)", absl::StrJoin(shape, ","), R"(],"data_offsets":[)", begin, ",",
                    declared_bytes_, "]}");
  }
  header += '}';
  header.resize(round_up(std::ssize(header), 8), ' ');

  const uint64_t header_size = header.size();
  file_.write(std::as_bytes(std::span(&header_size, 1)));
  file_.write(header);
}

void SafetensorsWriter::write(const Tensor& values) {
  file_.write(values.to_bytes());
  written_bytes_ += values.bytes();
}

void SafetensorsWriter::commit() {
  if (written_bytes_ != declared_bytes_) {
    throw ValueError(absl::StrCat("SafetensorsWriter: got ", written_bytes_, " bytes, needs the ",
                                  declared_bytes_, " that were declared"));
  }
  file_.commit();
}

void write_safetensors(const Path& path, std::vector<NamedTensor> tensors, const Metadata& metadata) {
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const NamedTensor& named) { return size_of(named.tensor.dtype()); });
  std::vector<SafetensorsWriter::Declaration> declared;
  declared.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) declared.push_back({name, tensor.dtype(), tensor.shape()});
  SafetensorsWriter writer(path, declared, metadata);
  for (const NamedTensor& named : tensors) writer.write(named.tensor);
  writer.commit();
}

}  // namespace weft::nn
