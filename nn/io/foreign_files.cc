#include "weft/nn/io/foreign_files.h"

#include <array>

#include "weft/dsl/error.h"

namespace weft::nn {
namespace {

using namespace std::string_view_literals;

struct Kind {
  std::string_view magic;
  const char* advice;
};

constexpr const char* kPickle =
    "a Python pickle, which Weft never runs: in Python, save weights as safetensors and data as JSON Lines";
constexpr const char* kArrow =
    "an Arrow table: write it as JSON Lines, as `datasets` does with Dataset.from_file(FILE).to_json(OUT)";
// A table gives every object the keys of all others, so the nulls must go, also inside a tool's arguments.
constexpr const char* kParquet =
    "a Parquet table. This writes it as JSON Lines, for a file or for a pipe into `--data /dev/stdin`: "
    "python3 -c 'import datasets, json, sys; [print(json.dumps(json.loads(json.dumps(r, default=str), "
    "object_hook=lambda o: {k: v for k, v in o.items() if v is not None}))) "
    "for r in datasets.Dataset.from_parquet(sys.argv[1:])]' FILE...";
constexpr const char* kGguf = "a GGUF file: use the model's Hugging Face folder, with safetensors weights";
constexpr const char* kPacked = "compressed with neither gzip nor zstd: unpack it first";

// Each is long enough that no text starts with it.
constexpr std::array kKinds = {
    Kind{"version https://git-lfs.github.com/spec/",
         "a Git LFS pointer in place of the real file: run `git lfs pull` in its folder"},
    Kind{"PAR1\x15", kParquet},
    Kind{"ARROW1\0\0"sv, kArrow},
    Kind{"GGUF\x02\0"sv, kGguf},
    Kind{"GGUF\x03\0"sv, kGguf},
    Kind{"\x80\x02\x8A\x0A", kPickle},
    Kind{"\x80\x02]q\0"sv, kPickle},
    Kind{"\x80\x02}q\0"sv, kPickle},
    Kind{"\x80\x03]q\0"sv, kPickle},
    Kind{"\x80\x03}q\0"sv, kPickle},
    Kind{"\x80\x04\x95", kPickle},
    Kind{"\x80\x05\x95", kPickle},
    Kind{"PK\x03\x04",
         "a zip archive. Unpack it, or if torch.save wrote it, save the weights as safetensors in Python"},
    Kind{"\x93NUMPY", "a NumPy file: write its ids raw, with array.astype('uint32').tofile(OUT)"},
    Kind{"\xFD"
         "7zXZ",
         kPacked},
    Kind{"BZh91AY&SY", kPacked},
    Kind{"%PDF-1.", "a PDF document: extract its text first"}};

}  // namespace

void refuse_foreign_file(std::string_view start, const Path& path) {
  for (const auto& [magic, advice] : kKinds) {
    if (start.starts_with(magic)) throw FileError(path.string() + " is " + advice);
  }
  // The stream form of Arrow, which `datasets` keeps: a marker, a length, and the offset of a table.
  if (start.size() >= 12 && start.starts_with("\xFF\xFF\xFF\xFF") && start.substr(8, 4) == "\x10\0\0\0"sv)
    throw FileError(path.string() + " is " + kArrow);
}

}  // namespace weft::nn
