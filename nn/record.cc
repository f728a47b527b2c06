#include "weft/nn/record.h"

#include <absl/strings/str_cat.h>

#include <set>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

using Key = std::pair<ParameterId, bool>;

Key key_of(const Parameter& parameter) { return {parameter.id(), parameter.trainable()}; }

std::string describe(const Key& key) {
  return absl::StrCat(key.second ? "trainable" : "frozen", " parameter ", static_cast<uint64_t>(key.first));
}

/// Optimizers update in place, so a record and a module must not share memory.
Tensor copy_to(const Tensor& tensor, Device device) {
  return Tensor::from_bytes(tensor.to_bytes(), tensor.shape(), tensor.dtype(), device);
}

void check_fits(const std::string& name, const Parameter& parameter, const Record& record) {
  const auto entry = record.find(name);
  if (entry == record.end()) throw ValueError("load_record: the record has no " + name);
  const Tensor& stored = entry->second.value;
  const Tensor& held = parameter.value();
  if (stored.shape() != held.shape()) {
    throw ShapeError(absl::StrCat("load_record: ", name, " has shape ", to_string(stored.shape()),
                                  " in the record, needs ", to_string(held.shape())));
  }
  if (stored.dtype() != held.dtype() && !(is_float(stored.dtype()) && is_float(held.dtype()))) {
    throw DTypeError(absl::StrCat("load_record: ", name, " is ", to_string(stored.dtype()),
                                  " in the record, needs ", to_string(held.dtype())));
  }
}

}  // namespace

Record capture_record(Module& module, RecordPrecision precision) {
  Record record;
  std::map<Key, Tensor> copies;
  module.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
    Tensor& copy = copies[key_of(parameter)];
    if (!copy.defined()) {
      const Tensor& value = parameter.value();
      const bool widens =
          precision == RecordPrecision::full && is_half(value.dtype()) && parameter.quantization().empty();
      copy = copy_to(widens ? ops::cast(value, f32) : value, Device::cpu());
    }
    if (!record.emplace(name, RecordedParameter{parameter.id(), copy}).second) {
      throw ValueError("capture_record: two parameters are named " + name);
    }
  });
  return record;
}

void load_record(Module& module, const Record& record) {
  std::set<std::string> names;
  module.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
    check_fits(name, parameter, record);
    names.insert(name);
  });
  for (const auto& [name, entry] : record) {
    if (!names.contains(name)) throw ValueError("load_record: the module has no " + name);
  }

  // Ties follow the record's ids, whatever the module's were.
  std::map<Key, Parameter> loaded;
  module.for_each_parameter([&](const std::string& name, Parameter& parameter) {
    const auto& [id, value] = record.at(name);
    const auto [entry, is_new] = loaded.try_emplace({id, parameter.trainable()});
    if (is_new) entry->second = parameter.with_value(copy_to(value, parameter.value().device())).with_id(id);
    parameter = entry->second;
  });
}

DTypeRecord capture_dtypes(Module& module) {
  std::map<Key, RecordedDType> found;
  module.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
    const RecordedDType entry{parameter.id(), parameter.trainable(), parameter.value().dtype(),
                              parameter.quantization()};
    if (!is_float(entry.dtype)) return;
    if (const RecordedDType& first = found.try_emplace(key_of(parameter), entry).first->second;
        first != entry) {
      throw DTypeError(absl::StrCat("capture_dtypes: ", name, " is ", to_string(entry.dtype),
                                    ", but an earlier holder of its id is ", to_string(first.dtype)));
    }
  });
  DTypeRecord dtypes;
  for (const auto& [key, entry] : found) dtypes.push_back(entry);
  return dtypes;
}

void apply_dtypes(Module& module, const DTypeRecord& dtypes) {
  std::map<Key, RecordedDType> wanted;
  for (const RecordedDType& entry : dtypes) {
    const Key key{entry.id, entry.trainable};
    if (!is_float(entry.dtype)) {
      throw DTypeError(
          absl::StrCat("apply_dtypes: ", describe(key), " is ", to_string(entry.dtype), ", needs a float"));
    }
    if (!wanted.emplace(key, entry).second)
      throw ValueError("apply_dtypes: " + describe(key) + " comes twice");
  }

  std::map<Key, RecordedDType> unused = wanted;
  module.for_each_parameter([&](const std::string& name, const Parameter& parameter) {
    if (!is_float(parameter.value().dtype())) return;
    const auto entry = wanted.find(key_of(parameter));
    if (entry == wanted.end()) throw ValueError("apply_dtypes: the record has no dtype for " + name);
    if (entry->second.quantization != parameter.quantization()) {
      throw ValueError(absl::StrCat("apply_dtypes: the quantization of ", name, " is '",
                                    parameter.quantization(), "', but '", entry->second.quantization,
                                    "' in the record"));
    }
    unused.erase(entry->first);
  });
  if (!unused.empty()) throw ValueError("apply_dtypes: the module has no " + describe(unused.begin()->first));

  module.map_parameters([&](const std::string& /*name*/, const Parameter& parameter) {
    const Tensor& value = parameter.value();
    const DType dtype = is_float(value.dtype()) ? wanted.at(key_of(parameter)).dtype : value.dtype();
    return dtype == value.dtype() ? parameter : parameter.with_value(ops::cast(value, dtype));
  });
}

}  // namespace weft::nn
