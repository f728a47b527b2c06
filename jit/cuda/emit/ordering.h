// The rules by which generated code hands shared memory from one agent to another.
//
// The PTX memory model has two ways to shared memory. Ordinary loads and stores, ldmatrix, stmatrix and
// cp.async take the generic proxy. TMA and wgmma take the async proxy. A barrier orders accesses within one
// proxy. From async to generic it is enough too, because an async operation's completion includes a proxy
// fence. From generic to async it is not, for reads as well as writes: `fence.proxy.async` must lie between.
// That fence stalls its warp, so it stands only where this table has it.
//
//   memory        first                  then                   ordered by
//   ring stage    TMA write              any read               the full barrier's byte count
//                 cp.async, store        ordinary read          the full barrier
//                 cp.async, store        wgmma read             the full barrier, then a fence (1)
//                 wgmma read             any write              wgmma.wait_group, then the empty barrier
//                 ordinary read          cp.async, store        the empty barrier
//                 ordinary read          TMA write              a fence (2), then the empty barrier
//                 cp.async, store        a later TMA write      fence 1 or 2, which its reader has passed
//   paired stage  the second block's     the first block's      that block's empty barrier as above; its
//                 reads                  multicast              producer then arrives in the first (3)
//   mailbox       st.async               ordinary read          its barrier, acquired at cluster scope
//                 ordinary read          the next st.async      the reply that depends on that read
//   scratch       ordinary access        ordinary access        a named barrier before and after the writes
//                 store, stmatrix        wgmma read             a fence, then the second of those barriers
//                 wgmma read             store, stmatrix        wgmma.wait_group at once, then the first
//   store buffer  store, stmatrix        TMA read               a fence, then __syncwarp
//                 TMA read               store, stmatrix, exit  bulk wait_group.read, then __syncwarp
//   barriers      mbarrier.init          any use                a fence, then a block or cluster barrier
//
// (3) has the default, block-wide scope, as in CUTLASS's pipelines. It publishes no data, and the reads that
// it reports have completed by then.
//
// Global memory changes proxy in one case: TMA prefetches an `InOut` tile that the instance later writes. The
// consumers have waited for that copy before they write. TMA writes only views that the instance does not
// access afterwards (see `may_write_behind`). In a kernel with a release or an acquire, TMA touches no
// `InOut` view at all.
//
// Between instances, global memory passes through a relaxed atomic operation between fences of GPU scope, as
// in the grid barrier of cooperative groups. A barrier carries the order to and from the other threads:
//
//   release       the team's barrier, then in each updating thread fence.acq_rel.gpu and the atom
//   acquire       in each updating thread the atom and fence.acq_rel.gpu, then the team's barrier
//
// `InOut` views are read with plain loads, which those fences order, and never with ld.global.nc.
//
// In a graph a kernel of few blocks may start before the previous one ends. Every thread then runs
// griddepcontrol.wait before its first access to global memory, so a kernel also ends only after all earlier
// ones.
#pragma once

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {

/// Whether consumers need fence 1, after they have waited for a stage of `channel`.
bool needs_fence_after_fill(const Emitter& e, int channel);
/// Whether they need fence 2, before they release one.
bool needs_fence_before_release(const Emitter& e, int channel);

}  // namespace weft::jit::cuda
