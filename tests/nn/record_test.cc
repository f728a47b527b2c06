// Casting, moving and recording modules.
#include "weft/nn/record.h"

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/convert.h"
#include "weft/nn/functions.h"
#include "weft/nn/io/safetensors.h"
#include "weft/tests/support/files.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using nn::Parameter;
using testing::HasSubstr;

Tensor on_host(const Array& array, DType dtype = f32) { return array.to(Device::interpreter(), dtype); }

struct Ties : nn::Module {
  explicit Ties(const Array& value = row(1, 1))
      : first(on_host(value)),
        alias(first),
        frozen_alias(first.frozen_alias()),
        frozen(on_host(row(1, 1)), /*trainable=*/false) {}

  void members(const nn::Visitor& visit) override {
    visit("first", first);
    visit("alias", alias);
    visit("frozen_alias", frozen_alias);
    visit("frozen", frozen);
  }

  /// Of the sum of x·weightᵀ over all four, at x = [1,1].
  void differentiate() {
    nn::Tape tape;
    for_each_parameter([&](const std::string& /*name*/, const Parameter& weight) {
      const Tensor x = row(1, 1).to(weight.value().device(), weight.value().dtype());
      nn::linear(nn::Variable(x), weight).gradient().add(Array::filled({1, 1}, 1).to(x.device(), x.dtype()));
    });
    tape.backward();
  }

  Parameter first;
  Parameter alias;
  Parameter frozen_alias;
  Parameter frozen;
};

void expect_tied_gradient(Ties& module, DType dtype) {
  module.differentiate();
  for (const Parameter& tied : {module.first, module.alias}) {
    EXPECT_EQ(tied.value().dtype(), dtype);
    EXPECT_EQ(nn::rounded_gradient(tied).dtype(), dtype);
    EXPECT_THAT(nn::rounded_gradient(tied), IsExactly(row(2, 2)));
  }
  for (const Parameter& frozen : {module.frozen, module.frozen_alias}) {
    EXPECT_EQ(frozen.value().dtype(), dtype);
    EXPECT_FALSE(frozen.trainable() || nn::rounded_gradient(frozen).defined());
  }
  EXPECT_EQ(module.alias.id(), module.first.id());
  EXPECT_EQ(module.frozen_alias.id(), module.first.id());
}

/// `first` and `alias` are [2,4], and their frozen alias [1,3].
Ties diverged(DType dtype) {
  Ties module(row(1, 3));
  module.first = module.alias = module.first.with_value(on_host(row(2, 4)));
  nn::to_dtype(module, dtype);
  return module;
}

void expect_diverged(Ties& module, DType dtype) {
  EXPECT_THAT(module.first.value(), IsExactly(row(2, 4)));
  EXPECT_THAT(module.frozen_alias.value(), IsExactly(row(1, 3)));
  expect_tied_gradient(module, dtype);
}

Ties loaded_from(const nn::Path& path) {
  const nn::RecordFile file = nn::RecordFile::read(path);
  Ties module;
  nn::load_record(module, file.values);
  EXPECT_EQ(module.first.value().dtype(), f32);
  nn::apply_dtypes(module, file.dtypes);
  return module;
}

TEST(Convert, ACastKeepsIdsFlagsAndTiesAndCutsOffTheOldLeaf) {
  for (const DType dtype : {f16, bf16}) {
    const Ties original;
    Ties module = original;
    nn::to_dtype(module, dtype);
    expect_tied_gradient(module, dtype);
    EXPECT_EQ(module.first.id(), original.first.id());
    EXPECT_EQ(module.frozen.id(), original.frozen.id());
    EXPECT_FALSE(original.first.gradient().value().defined());

    const Parameter cast = module.first;
    nn::to_dtype(module, dtype);
    EXPECT_EQ(module.first.gradient(), cast.gradient());
  }
}

TEST(Convert, ACastLeavesIntegersScalesAndBuffersAlone) {
  Ties module;
  module.alias = Parameter(integers({1}, Device::interpreter()), /*trainable=*/false);
  module.frozen_alias = Parameter::quantized(on_host(row(1, 2)), "nf4");
  module.frozen = Parameter::buffer(on_host(row(1, 2)));
  nn::to_dtype(module, bf16);
  EXPECT_EQ(module.first.value().dtype(), bf16);
  EXPECT_EQ(module.alias.value().dtype(), i32);
  EXPECT_EQ(module.frozen_alias.value().dtype(), f32);
  EXPECT_EQ(module.frozen.value().dtype(), f32);
  EXPECT_THAT(message_of<DTypeError>([&] { nn::to_dtype(module, i32); }), HasSubstr("needs a float"));
}

TEST(Convert, AMoveKeepsTiesAndFrozenAliases) {
  Ties module = diverged(f32);
  nn::to_device(module, Device::cpu());
  EXPECT_EQ(module.frozen_alias.value().device(), Device::cpu());
  expect_diverged(module, f32);
}

TEST(Record, RestoresTiesAndAFrozenAliasInTheirHalfDtype) {
  for (const DType dtype : {f16, bf16}) {
    const TemporaryFolder folder;
    Ties module = diverged(dtype);
    nn::RecordFile{nn::capture_record(module, nn::RecordPrecision::full), nn::capture_dtypes(module)}.write(
        folder / "r");
    Ties loaded = loaded_from(folder / "r");
    EXPECT_EQ(loaded.first.id(), module.first.id());
    expect_diverged(module, dtype);
    expect_diverged(loaded, dtype);
  }
}

TEST(Record, ReadsVersionOneAndRefusesALaterOne) {
  Ties loaded = loaded_from(test_data("record-v1.safetensors"));
  expect_diverged(loaded, bf16);
  const TemporaryFolder folder;
  nn::write_safetensors(folder / "r", {}, {{"weft_record", R"({"version": 2})"}});
  EXPECT_THAT(message_of<FileError>([&] { nn::RecordFile::read(folder / "r"); }), HasSubstr("version is 2"));
}

TEST(Record, OneThatDoesNotFitChangesNothing) {
  Ties other(row(5, 6));
  Ties module;
  const auto refusal = [&](const std::function<void(nn::Record&)>& spoil) {
    nn::Record record = nn::capture_record(other);
    spoil(record);
    return message_of<UserError>([&] { nn::load_record(module, record); });
  };
  EXPECT_THAT(refusal([](nn::Record& record) { record.erase("frozen"); }), HasSubstr("record has no frozen"));
  EXPECT_THAT(refusal([](nn::Record& record) { record["bias"]; }), HasSubstr("module has no bias"));
  EXPECT_THAT(refusal([](nn::Record& record) { record["frozen"].value = on_host(Array::filled({3})); }),
              HasSubstr("frozen has shape [3]"));
  EXPECT_THAT(module.first.value(), IsExactly(row(1, 1)));
}

TEST(Record, DtypesThatDoNotFitAreRefused) {
  Ties module;
  const auto refusal = [&](const std::function<void(nn::DTypeRecord&)>& spoil) {
    nn::DTypeRecord dtypes = nn::capture_dtypes(module);
    spoil(dtypes);
    return message_of<UserError>([&] { nn::apply_dtypes(module, dtypes); });
  };
  EXPECT_THAT(refusal([](nn::DTypeRecord& all) { all.push_back(all[0]); }), HasSubstr("comes twice"));
  EXPECT_THAT(refusal([](nn::DTypeRecord& all) { all[0].dtype = i32; }), HasSubstr("is i32"));
  EXPECT_THAT(refusal([](nn::DTypeRecord& all) { all.pop_back(); }), HasSubstr("no dtype for frozen"));
  EXPECT_THAT(refusal([](nn::DTypeRecord& all) { all.emplace_back(); }),
              HasSubstr("has no frozen parameter 0"));
  EXPECT_THAT(refusal([](nn::DTypeRecord& all) { all[0].quantization = "nf4"; }), HasSubstr("'nf4'"));

  module.alias = module.first.with_value(on_host(row(1, 1), f16));
  EXPECT_THAT(message_of<DTypeError>([&] { nn::capture_dtypes(module); }), HasSubstr("alias is f16"));
}

}  // namespace
}  // namespace weft::test
