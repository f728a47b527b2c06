// The file of a record, as docs/formats.md describes it.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/nn/io/safetensors.h"
#include "weft/nn/record.h"

namespace weft::nn {
namespace {

constexpr int64_t kVersion = 1;
constexpr const char* kKey = "weft_record";

ParameterId read_id(const Json& id) { return static_cast<ParameterId>(id.integer(0, int64_t{1} << 53)); }

DType read_float_dtype(const Json& name) {
  for (const DType dtype : {f32, f16, bf16}) {
    if (name.string() == to_string(dtype)) return dtype;
  }
  name.refuse("needs to be f32, f16 or bf16");
}

}  // namespace

RecordFile RecordFile::read(const Path& path) {
  const SafetensorsFile file(path);
  if (!file.metadata().contains(kKey)) throw FileError(path.string() + " is not a record: it has no " + kKey);
  const Json index = Json::parse(file.metadata().at(kKey), path.string());
  if (index["version"].integer(1) > kVersion) index["version"].refuse("which needs a later Weft");

  RecordFile record;
  for (const auto& [name, entry] : file.entries()) {
    record.values[name] = {read_id(index["ids"][name]), file.load(name, Device::cpu())};
  }
  for (const Json& entry : index["dtypes"].items()) {
    record.dtypes.push_back({read_id(entry["id"]), entry["trainable"].flag(),
                             read_float_dtype(entry["dtype"]), entry["quantization"].string()});
  }
  return record;
}

void RecordFile::write(const Path& path) const {
  std::vector<NamedTensor> tensors;
  std::vector<std::string> ids;
  for (const auto& [name, entry] : values) {
    tensors.push_back({name, entry.value});
    ids.push_back(absl::StrCat(Json::quote(name), ":", static_cast<uint64_t>(entry.id)));
  }
  std::vector<std::string> entries;
  for (const RecordedDType& entry : dtypes) {
    entries.push_back(absl::StrFormat(R"({"id":%d,"trainable":%s,"dtype":"%s","quantization":%s})",
                                      static_cast<uint64_t>(entry.id), entry.trainable ? "true" : "false",
                                      to_string(entry.dtype), Json::quote(entry.quantization)));
  }
  write_safetensors(path, tensors,
                    {{kKey, absl::StrFormat(R"({"version":%d,"ids":{%s},"dtypes":[%s]})", kVersion,
                                            absl::StrJoin(ids, ","), absl::StrJoin(entries, ","))}});
}

}  // namespace weft::nn
