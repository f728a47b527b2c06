// Text, JSON and safetensors files.
#include "weft/nn/io/files.h"

#include <sys/stat.h>

#include <cstring>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/nn/io/safetensors.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Json;
using testing::HasSubstr;
using namespace std::string_literals;

TEST(Text, ReadsAlikeHoweverItWasSaved) {
  const TemporaryFolder folder;
  for (const std::string& saved : {"a\né"s, "\xEF\xBB\xBF"s + "a\r\né", "a\ré"s,
                                   "\xFF\xFE"s + "a\0\r\0\n\0\xE9\0"s, "\xFE\xFF\0a\0\n\0\xE9"s}) {
    nn::write_text(folder / "text", saved);
    EXPECT_EQ(nn::read_text(folder / "text"), "a\né");
  }
  EXPECT_THAT(message_of<FileError>([&] { nn::read_text(folder / "absent"); }),
              HasSubstr("absent: No such file"));
  EXPECT_THAT(message_of<FileError>([&] { nn::read_text(folder.path()); }), HasSubstr("Is a directory"));
}

TEST(StagedFile, LeavesTheOldFileUntilItIsCommitted) {
  const TemporaryFolder folder;
  nn::write_text(folder / "file", "old");
  nn::StagedFile(folder / "file").write("abandoned");
  EXPECT_EQ(nn::read_text(folder / "file"), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(StagedFile, TwoWritersOfOnePathDoNotMix) {
  const TemporaryFolder folder;
  nn::StagedFile first(folder / "file");
  first.write("the first");
  nn::write_text(folder / "file", "the second, which is longer");
  first.commit();
  EXPECT_EQ(nn::read_text(folder / "file"), "the first");
}

TEST(StagedFile, ReplacesNoPipeAndNoFolder) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  for (const nn::Path& path : {folder / "pipe", folder.path()})
    EXPECT_THAT(message_of<FileError>([&] { nn::write_text(path, ""); }), HasSubstr("not a regular file"));
  EXPECT_TRUE(std::filesystem::is_fifo(folder / "pipe"));
}

TEST(Json, ErrorsNameTheOriginTheFieldAndTheValue) {
  const Json json = Json::parse(R"({"a": {"b": [1, 2.0, 2.5]}})", "file:3");
  EXPECT_EQ(json["a"]["b"].items()[1].integer(), 2);
  EXPECT_EQ(message_of<FileError>([&] { return json["a"]["b"].integers(0, 9); }),
            "file:3: a.b[2] is 2.5, needs to be a whole number from 0 to 9");
  EXPECT_EQ(message_of<FileError>([&] { return json["x"]["y"].string(); }),
            "file:3: x.y is missing, needs to be a string");
  EXPECT_THAT(
      message_of<FileError>([] { Json::parse(std::string(100000, '[') + std::string(100000, ']'), "f"); }),
      HasSubstr("more than 64 levels"));
}

TEST(Safetensors, KeepsEveryTensorAndAlignsIt) {
  const Device device = Device::interpreter();
  const TemporaryFolder folder;
  const std::vector<nn::NamedTensor> tensors = {{"bytes", random_integers({3}, 200, Seed{1}, device, u8)},
                                                {"a \"half\"", randn({3, 1}, Seed{2}, device, bf16)},
                                                {"view", randn({2, 5}, Seed{3}, device).transposed()},
                                                {"scalar", scalar(4, device)},
                                                {"empty", Tensor::empty({0, 7}, f16, device)},
                                                {"long", random_integers({2}, 1000, Seed{4}, device, i64)}};
  nn::write_safetensors(folder / "file", tensors);
  const nn::SafetensorsFile file(folder / "file");
  EXPECT_EQ(file.entries().size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(file.entry(name).dtype, tensor.dtype());
    EXPECT_EQ(reinterpret_cast<uintptr_t>(file.entry(name).bytes.data()) % size_of(tensor.dtype()), 0)
        << name;
    EXPECT_THAT(file.load(name, device), IsExactly(tensor)) << name;
  }
  EXPECT_THAT(message_of<FileError>([&] { return file.entry("other"); }), HasSubstr("no tensor other"));
}

std::string refusal_of_bytes(const std::string& bytes) {
  const TemporaryFolder folder;
  nn::write_text(folder / "file", bytes);
  return message_of<FileError>([&] { return nn::SafetensorsFile(folder / "file"); });
}

/// For a file with this header and 16 bytes of data.
std::string refusal_of_header(const std::string& header) {
  const uint64_t size = header.size();
  std::string length(sizeof size, '\0');
  std::memcpy(length.data(), &size, sizeof size);
  return refusal_of_bytes(length + header + std::string(16, '\0'));
}

TEST(Safetensors, RefusesADamagedFile) {
  const auto entry = [](const std::string& name, const std::string& dtype, const std::string& shape,
                        const std::string& offsets) {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" +
           offsets + "]}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {entry("w", "F32", "5", "0,20"), "cut short"},
      {entry("w", "F32", "3", "0,16"), "needs to span the 12 bytes"},
      {entry("w", "F32", "2", "8,0"), "needs to span"},
      {entry("w", "F32", "2", "-8,0"), "w.data_offsets[0] is -8"},
      {entry("w", "F32", "-4", "0,16"), "w.shape[0] is -4"},
      {entry("w", "F32", "4294967296,4294967296", "0,0"), "too large"},
      {entry("w", "F32", "1,1,1,1,1,1,1,1,1", "0,4"), "at most 8 dimensions"},
      {entry("w", "F6_E2M3", "4", "0,3"), "F6_E2M3"},
      {entry("v", "F32", "2", "0,8") + "," + entry("w", "F32", "2", "4,12"), "v and w overlap"},
      {R"("w":3)", "w is 3, needs to be an object"},
      {R"("w")", "not valid JSON"}};
  for (const auto& [members, cause] : cases)
    EXPECT_THAT(refusal_of_header("{" + members + "}"), HasSubstr(cause));
  EXPECT_THAT(refusal_of_bytes(""), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal_of_bytes(std::string(64, '\xFF')), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal_of_bytes("version https://git-lfs.github.com/spec/v1\n"), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal_of_bytes("GGUF\x03\0\0\0\x10\x01\0\0"s), HasSubstr("a GGUF file"));
  EXPECT_THAT(refusal_of_bytes("PK\x03\x04\0\0\x08\x08"s), HasSubstr("torch.save"));
}

}  // namespace
}  // namespace weft::test
