#include "weft/nn/io/folders.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "weft/dsl/error.h"

namespace weft::nn {
namespace {

namespace fs = std::filesystem;

void remove_tree(const Path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) throw FileError("cannot remove " + path.string() + ": " + error.message());
}

void move_entry(const Path& from, const Path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error("move " + from.string() + " to", to);
}

/// A link counts, whatever it leads to.
bool is_taken(const Path& path) {
  std::error_code unreadable;
  return fs::exists(fs::symlink_status(path, unreadable));
}

/// Frees the name `path`, has `replace` use it, and then disposes of the folder that had it.
void retire(const Path& path, const IsOwnEntry& is_own, const std::function<void()>& replace) {
  if (!is_taken(path)) return replace();
  // Of a link only the link goes.
  std::error_code ignored;
  const std::set<std::string> names =
      fs::is_symlink(path, ignored) ? std::set<std::string>() : entry_names(path);
  if (std::ranges::all_of(names, is_own)) {
    // It ends as a staging path does, so one sweep finds both.
    const Path discarded = staging_path(path.string() + ".old");
    remove_tree(discarded);
    move_entry(path, discarded);
    replace();
    return remove_tree(discarded);
  }
  // No sweep takes this name, so a kill from here on loses nothing.
  Path kept;
  for (int number = 1; kept.empty() || is_taken(kept); ++number)
    kept = path.string() + ".kept-" + std::to_string(number);
  move_entry(path, kept);
  replace();
  create_folder(path);
  for (const std::string& name : names) {
    if (is_own(name)) {
      remove_tree(kept / name);
    } else if (!is_taken(path / name)) {
      move_entry(kept / name, path / name);
    }
  }
  fs::remove(kept, ignored);
}

/// Puts a folder's list of names on disk. Some file systems cannot, which is no reason to stop.
void sync_folder(const Path& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (folder < 0) return;
  fsync(folder);
  close(folder);
}

}  // namespace

std::set<std::string> entry_names(const Path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    names.insert(entry->path().filename());
  if (error && error != std::errc::no_such_file_or_directory && error != std::errc::not_a_directory)
    throw FileError("cannot list " + folder.string() + ": " + error.message());
  return names;
}

Path staging_path(const Path& path) { return path.string() + ".weft.partial"; }

void stage_folder(const Path& path) {
  remove_tree(staging_path(path));
  create_folder(staging_path(path));
}

void publish_folder(const Path& path, const IsOwnEntry& is_own) {
  sync_folder(staging_path(path));
  retire(path, is_own, [&] {
    move_entry(staging_path(path), path);
    sync_folder(path / "..");
  });
}

void remove_folder(const Path& path, const IsOwnEntry& is_own) {
  retire(path, is_own, [] {});
}

}  // namespace weft::nn
