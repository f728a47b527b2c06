#include "weft/nn/layers/residual.h"

#include "weft/nn/elementwise.h"

namespace weft::nn {
namespace {

class PreNormConnection : public ResidualConnection {
 public:
  PreNormConnection(const PreNormShape& shape, const ParameterFactory& factory)
      : shape_(shape), norm_(factory.norm(shape.hidden)) {}
  void members(const Visitor& visit, const std::string& prefix) override { visit(prefix + "norm", norm_); }

  [[nodiscard]] ResidualState around(const ResidualState& state, const Branch& branch) const override {
    const Normalized x = rms_norm(state[0], state[1], norm_, shape_.norm_epsilon);
    return {scale(branch(x.out), shape_.branch_scale), x.sum};
  }

 private:
  PreNormShape shape_;
  Parameter norm_;
};

}  // namespace

std::unique_ptr<ResidualConnection> PreNorm::connection(const ParameterFactory& factory) const {
  return std::make_unique<PreNormConnection>(shape_, factory);
}

Variable PreNorm::finish(const ResidualState& state) const {
  return rms_norm(state[0], state[1], final_norm_, shape_.norm_epsilon).out;
}

}  // namespace weft::nn
