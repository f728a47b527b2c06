// Kimi K2: DeepSeek-V3 under another name.
#include "weft/nn/models/family.h"

namespace weft::nn::families {

Family kimi_k2() { return deepseek_v3(); }

}  // namespace weft::nn::families
