// How a language model's layers are divided along a mesh's tensor and expert axes:
//
//     ShardedBackbone sharded(model, mesh, {.plan = plan_model(model, mesh.shape())});
//     connect_layers(model, mesh);
#pragma once

#include "weft/distributed/sharded_model.h"

namespace weft::distributed {

using ShardingPlan = decltype(ShardingOptions::plan);

/// The expert axis divides each layer's routed experts. The tensor axis divides attention's heads, the inner
/// width of experts and dense layers, and the vocabulary. The model's parameters are whole, and need no
/// memory. If the mesh cannot fit them, a ValueError gives the sizes.
ShardingPlan plan_model(nn::Backbone& model, const MeshShape& mesh);

/// Makes the layers that the plan has divided exchange their results.
void connect_layers(nn::Backbone& model, const Mesh& mesh);

}  // namespace weft::distributed
