#include "weft/jit/cache/disk_cache.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/cpu/cpu_runtime.h"
#include "weft/jit/cpu/llvm.h"
#include "weft/jit/launch.h"
#include "weft/tests/jit/environment.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::SizeIs;

std::vector<fs::path> files_in(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

class DiskCache : public testing::Test {
 protected:
  /// Bytes with a zero and a line break, as object code has.
  static std::string value_of(const std::string& key) {
    return key + std::string("\0\r\n", 3) + std::string(100000, 'x');
  }

  /// Whether the key had to be built.
  static bool misses(const std::string& key) {
    bool built = false;
    EXPECT_EQ(jit::load_or_build(key, [&] { return built = true, value_of(key); }), value_of(key));
    return built;
  }

  TemporaryFolder temporary_;
  fs::path folder_ = temporary_ / "new" / "cache";
  ScopedVariable variable_{"WEFT_CACHE_DIR", folder_.c_str()};
};

TEST_F(DiskCache, BuildsEachKeyOnceInAPrivateFolder) {
  EXPECT_TRUE(misses("a"));
  EXPECT_TRUE(misses("b"));
  EXPECT_FALSE(misses("a"));
  EXPECT_THAT(files_in(folder_), SizeIs(2));
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCache, RebuildsADamagedEntry) {
  misses("a");
  const fs::path entry = files_in(folder_).at(0);
  for (const uintmax_t size : {0, 10, 5000}) {
    fs::resize_file(entry, size);
    EXPECT_TRUE(misses("a"));
  }
  std::fstream(entry).seekp(500).put('y');
  EXPECT_TRUE(misses("a"));
  EXPECT_FALSE(misses("a"));

  misses("b");
  for (const fs::path& other : files_in(folder_)) {
    if (other != entry) fs::rename(other, entry);
  }
  EXPECT_TRUE(misses("a"));
}

TEST_F(DiskCache, DoesNotReadAnEntryThatIsHugeOrThatOthersCanWrite) {
  misses("a");
  const fs::path entry = files_in(folder_).at(0);
  fs::resize_file(entry, uintmax_t{1} << 40);
  EXPECT_TRUE(misses("a"));
  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  EXPECT_TRUE(misses("a"));
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), S_IRWXU), 0);
  EXPECT_TRUE(misses("a"));
  EXPECT_FALSE(misses("a"));
}

TEST_F(DiskCache, KeepsNothingOfAFailedBuild) {
  EXPECT_THROW(jit::load_or_build("a", []() -> std::string { throw BackendError("no"); }), BackendError);
  EXPECT_TRUE(misses("a"));
}

TEST_F(DiskCache, WorksWithoutAPlaceToWrite) {
  std::ofstream(folder_.parent_path()) << "a file, where a folder should be";
  EXPECT_TRUE(misses("a"));
  EXPECT_TRUE(misses("a"));
  EXPECT_THAT(tune::cache_problem(), testing::HasSubstr("cannot write to the cache"));
}

TEST_F(DiskCache, SaysThatAReadOnlyPlaceCannotBeWritten) {
  fs::permissions(temporary_.path(), fs::perms::owner_write, fs::perm_options::remove);
  // Root may write anywhere.
  constexpr uid_t kNobody = 65534;
  const uid_t user = geteuid();
  if (user == 0 && seteuid(kNobody) != 0) GTEST_SKIP() << "there is no user but root";
  misses("a");
  ASSERT_EQ(seteuid(user), 0);
  fs::permissions(temporary_.path(), fs::perms::owner_write, fs::perm_options::add);
  EXPECT_THAT(tune::cache_problem(), testing::EndsWith("Permission denied"));
}

TEST_F(DiskCache, FallsBackToTheUsersCacheFolder) {
  const ScopedVariable unset("WEFT_CACHE_DIR", "");
  const ScopedVariable home("HOME", temporary_.path().c_str());
  const ScopedVariable no_base("XDG_CACHE_HOME", nullptr);
  misses("a");
  EXPECT_THAT(files_in(temporary_ / ".cache/weft"), SizeIs(1));
  const ScopedVariable base("XDG_CACHE_HOME", folder_.c_str());
  misses("a");
  EXPECT_THAT(files_in(folder_ / "weft"), SizeIs(1));
}

void squares(dsl::Out out) {
  for (dsl::Scalar i : dsl::grid(out.size(0))) out.store_at({i}, i * i);
}

/// A new runtime has compiled nothing. It is never destroyed, since kernels are kept by its address.
Tensor squares_on_new_runtime() {
  Tensor out = Tensor::empty({4}, i32, Device(*new jit::cpu::CpuRuntime(jit::cpu::host_target(), 1)));
  launch(squares, out);
  return out;
}

TEST_F(DiskCache, ServesEightProcessesThatRaceOnAnEmptyFolder) {
  std::vector<pid_t> children(8);
  for (pid_t& child : children) {
    child = fork();
    ASSERT_GE(child, 0);
    if (child > 0) continue;
    EXPECT_THAT(squares_on_new_runtime(), IsExactly(Array({4}, {0, 1, 4, 9})));
    for (int key = 0; key < 20; ++key) misses(std::to_string(key));
    _exit(HasFailure() ? 1 : 0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_THAT(files_in(folder_), SizeIs(21));
}

TEST_F(DiskCache, GivesTheCpuTheSameResultColdAndWarm) {
  const Array expected({4}, {0, 1, 4, 9});
  EXPECT_THAT(squares_on_new_runtime(), IsExactly(expected));
  ASSERT_THAT(files_in(folder_), SizeIs(1));
  // Writing the entry again would replace the file, and so part it from this link.
  fs::create_hard_link(files_in(folder_)[0], temporary_ / "link");
  EXPECT_THAT(squares_on_new_runtime(), IsExactly(expected));
  ASSERT_THAT(files_in(folder_), SizeIs(1));
  EXPECT_TRUE(fs::equivalent(files_in(folder_)[0], temporary_ / "link"));
}

}  // namespace
}  // namespace weft::test
