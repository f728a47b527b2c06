#include "weft/jit/cache/kernel_file.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <mutex>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/cache/disk_cache.h"

namespace weft::jit {
namespace {

constexpr const char* kKernelFormat = "weft kernels, version ";
constexpr int kKernelFormatVersion = 1;

std::string section(const std::string& name, const std::string& content) {
  return absl::StrCat(name, " ", content.size(), " ", digest(content), "\n", content, "\n");
}

class SectionReader {
 public:
  SectionReader(std::string_view bytes, std::string origin)
      : rest_(bytes.data(), bytes.size()), origin_(std::move(origin)) {
    absl::string_view header = line();
    int version = 0;
    if (!absl::ConsumePrefix(&header, kKernelFormat) || !absl::SimpleAtoi(header, &version) || version < 1)
      refuse(absl::StrCat("it does not start with '", kKernelFormat, kKernelFormatVersion, "'"));
    if (version > kKernelFormatVersion)
      refuse(absl::StrCat("version ", version, " needs a newer Weft; this one reads version ",
                          kKernelFormatVersion));
  }

  [[noreturn]] void refuse(const std::string& problem) const {
    throw ValueError(absl::StrCat(origin_, ": ", problem));
  }

  [[nodiscard]] size_t bytes_left() const { return rest_.size(); }

  /// The name and the content.
  std::pair<std::string, std::string> next() {
    const std::vector<absl::string_view> words = absl::StrSplit(line(), ' ');
    size_t size = 0;
    if (rest_.empty()) refuse("it is cut short");
    if (words.size() != 3 || !absl::SimpleAtoi(words[1], &size))
      refuse("it is damaged: a section has no header");
    if (size >= rest_.size()) refuse("it is cut short");
    std::string content(rest_.substr(0, size));
    if (digest(content) != words[2] || rest_[size] != '\n')
      refuse("it is damaged: a section's checksum is wrong");
    rest_.remove_prefix(size + 1);
    return {std::string(words[0]), std::move(content)};
  }

  std::string next(const std::string& expected) {
    auto [name, content] = next();
    if (name != expected) refuse(absl::StrCat("it is damaged: the section '", expected, "' is missing"));
    return content;
  }

 private:
  absl::string_view line() {
    const absl::string_view text = rest_.substr(0, rest_.find('\n'));
    rest_.remove_prefix(std::min(text.size() + 1, rest_.size()));
    return text;
  }

  absl::string_view rest_;
  std::string origin_;
};

struct ImportedBinaries {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, std::string> by_target_and_digest;

  /// Never destroyed: a static destructor may still launch a kernel.
  static ImportedBinaries& instance() {
    static auto& binaries = *new ImportedBinaries;
    return binaries;
  }
};

}  // namespace

std::string KernelFile::to_bytes() const {
  std::string bytes = absl::StrCat(kKernelFormat, kKernelFormatVersion, "\n", section("release", release),
                                   section("target", target), section("tuning", tuning));
  for (const auto& [key, binary] : binaries) bytes += section(key, binary);
  return bytes + section("end", digest(bytes));
}

KernelFile KernelFile::parse(std::string_view bytes, const std::string& origin) {
  SectionReader reader(bytes, origin);
  KernelFile file{reader.next("release"), reader.next("target"), reader.next("tuning")};
  while (true) {
    const std::string_view before = bytes.substr(0, bytes.size() - reader.bytes_left());
    auto [name, content] = reader.next();
    if (name != "end") {
      file.binaries[name] = std::move(content);
    } else if (content != digest(std::string(before)) || reader.bytes_left() > 0) {
      reader.refuse("it is damaged: the checksum of the whole is wrong");
    } else {
      return file;
    }
  }
}

void import_binaries(const KernelFile& file) {
  auto& [mutex, binaries] = ImportedBinaries::instance();
  const std::scoped_lock lock(mutex);
  for (const auto& [key, binary] : file.binaries) binaries[{file.target, key}] = binary;
}

std::optional<std::string> imported_binary(const std::string& target, const std::string& source) {
  auto& [mutex, binaries] = ImportedBinaries::instance();
  const std::scoped_lock lock(mutex);
  const auto found = binaries.find({target, digest(source)});
  return found == binaries.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace weft::jit
