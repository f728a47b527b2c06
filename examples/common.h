// What all examples share.
#pragma once

#include <random>
#include <vector>

#include "weft/jit/compare.h"
#include "weft/jit/launch.h"
#include "weft/ops/elementwise/fill.h"

/// The first GPU, or else the CPU.
inline weft::Device best_device() {
  return weft::cuda_device_count() > 0 ? weft::Device::cuda() : weft::Device::cpu();
}

inline weft::Tensor tensor_of(const std::vector<float>& values, const weft::Shape& shape,
                              weft::DType dtype = weft::f32) {
  return weft::Tensor::from_floats(values, shape, dtype, best_device());
}

/// Normal values, the same in every run.
inline weft::Tensor randn(const weft::Shape& shape, weft::DType dtype = weft::f32, float deviation = 1) {
  static std::minstd_rand random;
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(weft::element_count(shape));
  for (float& value : values) value = normal(random);
  return tensor_of(values, shape, dtype);
}

/// Normal values that the device makes itself, for sizes that fill a GPU many times over.
inline weft::Tensor large_randn(const weft::Shape& shape, weft::DType dtype = weft::f32) {
  static uint64_t seed = 0;
  weft::Tensor x = weft::Tensor::empty(shape, dtype, best_device());
  weft::ops::fill_normal(x, {.seed = ++seed});
  return x;
}
