#include "weft/nn/models/stored_tensor.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "weft/dsl/error.h"
#include "weft/nn/models/weights.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/quant/codec.h"

namespace weft::nn {
namespace {

using Entry = SafetensorsFile::Entry;

bool is_byte(DType dtype) { return dtype == u8 || dtype == i8; }

/// Whether its bytes are e8m0, which the reader of safetensors gives as u8.
bool holds_exponents(const std::string& name, const Entry& entry) {
  return entry.dtype == u8 && (name.ends_with(".scale") || name.ends_with("_scale_inv"));
}

/// Fills the vector `out` with the entry's elements from `offset` on. Bytes become floats as e8m0.
void read_elements(const Entry& entry, int64_t offset, const Tensor& out) {
  const int64_t width = size_of(entry.dtype);
  const std::span<const std::byte> bytes = entry.bytes.subspan(offset * width, out.elements() * width);
  read_mapped(bytes, [&] {
    if (entry.dtype == out.dtype() || (is_byte(entry.dtype) && is_byte(out.dtype())))
      return out.upload(bytes);
    if (entry.dtype != u8 || !is_float(out.dtype()))
      return ops::copy(Tensor::from_bytes(bytes, out.shape(), entry.dtype, out.device()), out);
    std::vector<float> powers;
    powers.reserve(bytes.size());
    for (const std::byte each : bytes) powers.push_back(std::ldexp(1.0F, std::to_integer<int>(each) - 127));
    ops::copy(Tensor::from_floats(powers, out.shape(), f32, out.device()), out);
  });
}

Shape in_blocks(Shape shape, int64_t rows, int64_t columns) {
  shape[shape.size() - 2] = ceil_div(shape[shape.size() - 2], rows);
  shape.back() = ceil_div(shape.back(), columns);
  return shape;
}

}  // namespace

std::vector<std::string> scale_names(const std::string& codes) {
  std::vector<std::string> names{codes + "_scale_inv"};
  if (codes.ends_with(".weight")) names.push_back(std::string(absl::StripSuffix(codes, "weight")) + "scale");
  return names;
}

std::string awq_name(const std::string& matrix, const char* tensor) {
  return std::string(absl::StripSuffix(matrix, "weight")) + tensor;
}

bool holds(const SafetensorsFolder& files, const std::string& name) {
  return files.contains(name) || (name.ends_with(".weight") && files.contains(awq_name(name, "qweight")));
}

StoredTensor::StoredTensor(const SafetensorsFolder& files, const std::string& name, Decodes decodes)
    : files_(&files), names_{name} {
  if (decodes == Decodes::yes && !files.contains(name) && holds(files, name)) {
    names_ = {awq_name(name, "qweight"), awq_name(name, "scales"), awq_name(name, "qzeros")};
    find_awq();
    return;
  }
  const Entry& entry = files.entry(name);
  shape_ = entry.shape;
  dtype_ = entry.dtype;
  if (decodes == Decodes::no) return;
  if (holds_exponents(name, entry)) dtype_ = f32;
  if (entry.dtype != e4m3 && !is_byte(entry.dtype)) return;
  for (const std::string& scales : scale_names(name)) {
    if (names_.size() == 1 && files.contains(scales)) names_.push_back(scales);
  }
  if (names_.size() > 1) find_scaled();
}

void StoredTensor::find_scaled() {
  const Entry& scales = files_->entry(names_[1]);
  if (shape_.size() < 2 || element_count(shape_) == 0) refuse_scales();
  const int64_t rows = shape_[shape_.size() - 2];
  if (dtype_ != e4m3) {
    shape_.back() *= 2;
    if (scales.dtype == u8 && shape_.back() % ops::kMxfp4Block == 0 &&
        scales.shape == in_blocks(shape_, 1, ops::kMxfp4Block))
      packed_ = {ops::Scheme::mxfp4, {1, rows, shape_.back()}, ops::kMxfp4Block};
  } else if (scales.dtype == u8 || is_float(scales.dtype)) {
    // Two powers of two give the same number of blocks only if that is 1, and then they mean the same.
    for (int64_t block = 1; !packed_ && block < 2 * std::max(rows, shape_.back()); block *= 2) {
      if (scales.shape == in_blocks(shape_, block, block))
        packed_ = {ops::Scheme::fp8, {1, rows, shape_.back()}, block};
    }
  }
  if (!packed_) refuse_scales();
  dtype_ = f32;
}

void StoredTensor::find_awq() {
  const Entry& codes = files_->entry(names_[0]);
  const Entry& scales = files_->entry(names_[1]);
  const Entry& zeros = files_->entry(names_[2]);
  if (codes.shape.size() != 2 || scales.shape.size() != 2 || codes.bytes.empty() || scales.bytes.empty())
    refuse_scales();
  shape_ = {8 * codes.shape[1], codes.shape[0]};
  const int64_t groups = scales.shape[0];
  if (codes.dtype != i32 || zeros.dtype != i32 || !is_float(scales.dtype) || shape_[1] % groups != 0 ||
      scales.shape[1] != shape_[0] || zeros.shape != Shape{groups, codes.shape[1]})
    refuse_scales();
  packed_ = {ops::Scheme::awq, {1, shape_[0], shape_[1]}, shape_[1] / groups};
}

void StoredTensor::refuse_scales() const {
  std::string message = files_->file_of(names_[0]).path().string() + ": ";
  for (const std::string& name : names_) {
    const Entry& entry = files_->entry(name);
    absl::StrAppend(&message, name, " is ", to_string(entry.dtype), " ", to_string(entry.shape), ", ");
  }
  throw FileError(message + "which is neither FP8 in square blocks, nor FP4 in blocks of 32, nor AWQ");
}

void StoredTensor::read(int64_t offset, const Tensor& out) const {
  if (!packed_) return read_elements(files_->entry(names_[0]), offset, out);
  const ops::PackedWeights packed =
      ops::empty_packed(packed_->scheme, packed_->shape, packed_->block, f16, out.device());
  const std::array parts{packed.codes, packed.scales, packed.zeros};
  const int64_t each = element_count(packed.shape);
  const int64_t stop = offset + out.elements();
  for (int64_t matrix = offset / each; matrix * each < stop; ++matrix) {
    for (size_t i = 0; i < names_.size(); ++i)
      read_elements(files_->entry(names_[i]), matrix * parts.at(i).elements(), parts.at(i).reshape({-1}));
    const int64_t first = std::max(offset, matrix * each);
    copy_elements(ops::decode(packed, out.dtype()), first - matrix * each,
                  out.slice(0, first - offset, std::min(stop, (matrix + 1) * each) - offset));
  }
}

}  // namespace weft::nn
