// What a checkpoint holds and in which file, as docs/formats.md describes it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/distributed/checkpoint.h"
#include "weft/nn/io/json.h"

namespace weft::distributed {

constexpr const char* kManifestFile = "checkpoint.json";

/// Whether `folder` has a manifest. It may still be damaged.
bool is_checkpoint(const nn::Path& folder);

/// The file with one rank's pieces of the frozen parameters, or of all others.
std::string tensor_file(bool frozen, int rank);

/// A parameter's value and its optimizer's state.
struct Buffers {
  static constexpr const char* kValue = "value";
  static constexpr std::array kNames{kValue, "master", "first_moment", "second_moment",
                                     "largest_second_moment"};

  /// The one with a name of `kNames`, which may be absent.
  Tensor& operator[](const std::string& name);
  /// The names of those that are present.
  std::vector<std::string> present();

  Tensor value;
  optim::State state;
};

struct SavedParameter {
  std::string name;
  Shape shape;
  /// The value's.
  DType dtype = f32;
  Distribution distribution;
  bool frozen = false;
  /// Each is stored as the tensor "<name>/<buffer>". The first is "value".
  std::vector<std::string> buffers;
  /// Absent if it has no moments.
  std::optional<int64_t> steps;
  DType moments_dtype = f32;

  [[nodiscard]] DType dtype_of(const std::string& buffer) const;
};

struct Manifest {
  static constexpr int64_t kVersion = 2;

  /// Every size and cut is checked.
  static Manifest parse(const nn::Json& json);
  [[nodiscard]] std::string text() const;

  int64_t step = 0;
  MeshShape mesh;
  CheckpointNotes notes;
  std::vector<SavedParameter> parameters;
};

}  // namespace weft::distributed
