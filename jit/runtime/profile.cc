#include "weft/jit/runtime/profile.h"

#include <algorithm>
#include <utility>

namespace weft {
namespace {

thread_local Profile* innermost_profile = nullptr;

}  // namespace

Profile::Profile() : outer_(std::exchange(innermost_profile, this)) {}
Profile::~Profile() { innermost_profile = outer_; }
Profile* Profile::current() { return innermost_profile; }

void Profile::add(std::string kernel, std::string shapes, std::function<double()> seconds) {
  launches_.push_back({std::move(kernel), std::move(shapes), std::move(seconds)});
}

std::vector<Profile::Row> Profile::rows() const {
  std::vector<Row> rows;
  for (const Launch& launch : launches_) {
    auto row = std::ranges::find_if(
        rows, [&](const Row& r) { return r.kernel == launch.kernel && r.shapes == launch.shapes; });
    if (row == rows.end()) row = rows.insert(row, {launch.kernel, launch.shapes});
    ++row->launches;
    row->seconds += launch.seconds();
  }
  std::ranges::stable_sort(rows, std::greater(), &Row::seconds);
  return rows;
}

}  // namespace weft
