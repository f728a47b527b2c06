#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "weft/distributed/communicator.h"

namespace weft::distributed {

/// The axes of data-parallel replicas (HSDP), FSDP, expert parallelism and tensor parallelism, outermost
/// first. The ranks of a tensor-parallel group are neighbours, and so share a host if any do.
enum class Axis : uint8_t { replica, shard, expert, tensor };
inline constexpr std::array kAxes{Axis::replica, Axis::shard, Axis::expert, Axis::tensor};

/// The sizes of a mesh, with no processes behind it.
struct MeshShape {
  int replicas = 1;
  int shards = 1;
  /// The degrees of expert parallelism and of tensor parallelism.
  int experts = 1;
  int tensors = 1;

  /// This shape with `shards` set to what the other axes leave of `ranks`. If they do not divide it, a
  /// ValueError gives the sizes.
  [[nodiscard]] MeshShape fitted_to(int ranks) const;

  [[nodiscard]] int ranks() const { return replicas * shards * experts * tensors; }
  [[nodiscard]] int size(Axis axis) const;
  [[nodiscard]] int coordinate(int rank, Axis axis) const;

  bool operator==(const MeshShape&) const = default;
};

using weft::to_string;
/// As in "2 replicas x 4 shards". Axes of size 1 are left out.
std::string to_string(const MeshShape& shape);

/// A device mesh: a communicator's ranks as a grid. Ranks along the tensor axis see the same sequences, and
/// all others see different ones.
class Mesh {
 public:
  /// A mesh of this process alone.
  Mesh() : Mesh(Communicator()) {}
  /// `shape.shards` is ignored: what the other axes leave over is fully sharded.
  explicit Mesh(const Communicator& world, const MeshShape& shape = {});

  [[nodiscard]] const MeshShape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return world().rank(); }

  /// The ranks that differ from this one along `axes` alone.
  [[nodiscard]] Communicator group(const std::vector<Axis>& axes) const;
  [[nodiscard]] const Communicator& world() const { return world_; }
  /// The data-parallel group: the ranks that hold different sequences.
  [[nodiscard]] const Communicator& data() const { return data_; }

 private:
  Communicator world_;
  MeshShape shape_;
  Communicator data_;
};

}  // namespace weft::distributed
