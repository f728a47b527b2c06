// A module's parameters apart from the module, like PyTorch's state dict. A training run's state, which may
// be sharded, goes into a checkpoint instead.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "weft/nn/io/path.h"
#include "weft/nn/module.h"

namespace weft::nn {

struct RecordedParameter {
  ParameterId id{};
  Tensor value;
};

/// The keys are dotted names. A tied parameter has an entry under each of its names.
using Record = std::map<std::string, RecordedParameter>;

enum class RecordPrecision : uint8_t {
  as_held,
  full,  ///< Floats are widened to f32, except the scales of quantized weights.
};

/// A copy on the host, which later training does not change.
Record capture_record(Module& module, RecordPrecision precision = RecordPrecision::as_held);

/// Gives each parameter the id and the value, in its recorded dtype, of the entry with its name. Flags and
/// devices stay the module's. If a name is on only one side or a shape differs, nothing changes.
void load_record(Module& module, const Record& record);

struct RecordedDType {
  ParameterId id{};
  bool trainable = false;
  DType dtype = f32;
  /// The scheme, or "".
  std::string quantization;

  bool operator==(const RecordedDType&) const = default;
};

/// The dtypes of the float parameters, sorted by the key (id, trainable).
using DTypeRecord = std::vector<RecordedDType>;

/// Throws a DTypeError if one key has two dtypes.
DTypeRecord capture_dtypes(Module& module);

/// Converts each float parameter to its key's dtype, and ties the parameters that share a key. It never
/// requantizes. Nothing changes if a key comes twice or on only one side, a dtype is not a float, or a scheme
/// differs.
void apply_dtypes(Module& module, const DTypeRecord& dtypes);

/// Both records, as one safetensors file.
struct RecordFile {
  static RecordFile read(const Path& path);
  void write(const Path& path) const;

  Record values;
  DTypeRecord dtypes;
};

}  // namespace weft::nn
