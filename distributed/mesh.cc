#include "weft/distributed/mesh.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <vector>

namespace weft::distributed {

MeshShape MeshShape::fitted_to(int ranks) const {
  // In floating point, so that no sizes overflow.
  const double taken = static_cast<double>(replicas) * experts * tensors;
  if (std::min({replicas, experts, tensors}) < 1 || taken > ranks || ranks % static_cast<int>(taken) != 0) {
    throw ValueError(absl::StrCat("the mesh needs replicas x expert ranks x tensor ranks, ", replicas, " x ",
                                  experts, " x ", tensors, " = ", taken, ", to divide the number of ranks, ",
                                  ranks, ranks == 1 ? "; mpirun -n starts more" : ""));
  }
  return {replicas, ranks / static_cast<int>(taken), experts, tensors};
}

int MeshShape::size(Axis axis) const {
  return std::array{replicas, shards, experts, tensors}[static_cast<size_t>(axis)];
}

int MeshShape::coordinate(int rank, Axis axis) const {
  for (const Axis inner : kAxes) {
    if (inner > axis) rank /= size(inner);
  }
  return rank % size(axis);
}

std::string to_string(const MeshShape& shape) {
  constexpr std::array kNames{" replicas", " shards", " expert ranks", " tensor ranks"};
  std::vector<std::string> parts;
  for (const Axis axis : kAxes) {
    if (shape.size(axis) > 1)
      parts.push_back(absl::StrCat(shape.size(axis), kNames[static_cast<size_t>(axis)]));
  }
  return parts.empty() ? "1 rank" : absl::StrJoin(parts, " x ");
}

Mesh::Mesh(const Communicator& world, const MeshShape& shape)
    : world_(world),
      shape_(shape.fitted_to(world.size())),
      data_(group({Axis::replica, Axis::shard, Axis::expert})) {}

Communicator Mesh::group(const std::vector<Axis>& axes) const {
  std::vector<int> ranks;
  for (int other = 0; other < world_.size(); ++other) {
    const auto may_join = [&](Axis axis) {
      return std::ranges::count(axes, axis) > 0 ||
             shape_.coordinate(other, axis) == shape_.coordinate(rank(), axis);
    };
    if (std::ranges::all_of(kAxes, may_join)) ranks.push_back(other);
  }
  return world_.group(ranks);
}

}  // namespace weft::distributed
