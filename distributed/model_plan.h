// How a language model's layers are divided along a mesh's tensor and expert axes.
#pragma once

#include "weft/distributed/sharded_model.h"
#include "weft/nn/models/weights.h"

namespace weft::distributed {

/// The expert axis divides each layer's routed experts. The tensor axis divides attention's heads, the inner
/// width of experts and dense layers, and the vocabulary. What a rank gets of a parameter is then fully
/// sharded, and the layers exchange their results. If the mesh cannot fit the model, a ValueError gives the
/// sizes and the model stays as it was.
ShardedBackbone shard_model(nn::Backbone& model, const Mesh& mesh, const nn::WeightSource& source = {});

/// The same for a reference model, as DPO has one: a second build of `trained`'s config, on its mesh. Only
/// what training changes is read from `source`. The frozen weights under adapters are shared, and take no
/// memory.
ShardedBackbone shard_reference(nn::Backbone& model, const ShardedModel& trained,
                                const nn::WeightSource& source);

}  // namespace weft::distributed
