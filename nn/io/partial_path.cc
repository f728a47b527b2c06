#include "weft/nn/io/partial_path.h"

#include <mutex>
#include <set>
#include <system_error>
#include <utility>

namespace weft::nn {
namespace {

std::mutex partial_paths_mutex;
std::set<const PartialPath*> partial_paths;

void remove_quietly(const Path& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace

PartialPath::PartialPath(Path path, const std::function<void(const Path&)>& create) : path_(std::move(path)) {
  const std::scoped_lock lock(partial_paths_mutex);
  create(path_);
  partial_paths.insert(this);
}

PartialPath::~PartialPath() {
  const std::scoped_lock lock(partial_paths_mutex);
  remove_quietly(path_);
  partial_paths.erase(this);
}

void PartialPath::without_interruption(const std::function<void()>& work) {
  const std::scoped_lock lock(partial_paths_mutex);
  work();
}

void PartialPath::abandon_all(const std::function<void()>& end_process) {
  const std::scoped_lock lock(partial_paths_mutex);
  for (const PartialPath* partial : partial_paths) remove_quietly(partial->path());
  end_process();
}

}  // namespace weft::nn
