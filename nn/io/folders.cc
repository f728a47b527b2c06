#include "weft/nn/io/folders.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "weft/dsl/error.h"

namespace weft::nn {
namespace {

/// It ends as a staging path does, so one sweep finds both.
Path discarded_path(const Path& path) { return staging_path(path.string() + ".old"); }

void remove_tree(const Path& path) {
  std::error_code error;
  std::filesystem::remove_all(path, error);
  if (error) throw FileError("cannot remove " + path.string() + ": " + error.message());
}

void set_aside(const Path& path) {
  remove_tree(discarded_path(path));
  if (std::rename(path.c_str(), discarded_path(path).c_str()) != 0 && errno != ENOENT) {
    throw_file_error("move", path);
  }
}

/// Puts a folder's list of names on disk. Some file systems cannot, which is no reason to stop.
void sync_folder(const Path& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace

Path staging_path(const Path& path) { return path.string() + ".partial"; }

void stage_folder(const Path& path) {
  remove_tree(staging_path(path));
  create_folder(staging_path(path));
}

void publish_folder(const Path& path) {
  const Path staging = staging_path(path);
  sync_folder(staging);
  set_aside(path);
  if (std::rename(staging.c_str(), path.c_str()) != 0)
    throw_file_error("move " + staging.string() + " to", path);
  sync_folder(path / "..");
  remove_tree(discarded_path(path));
}

void remove_folder(const Path& path) {
  set_aside(path);
  remove_tree(discarded_path(path));
}

}  // namespace weft::nn
