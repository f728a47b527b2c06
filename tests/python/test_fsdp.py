"""A patched model under PyTorch's FSDP, on two processes."""

import os
from pathlib import Path

import torch
from comparing import tolerance, weft_operators_behind
from families import assert_same_gradients, batch, gradients_of, loss_of, tiny_model
from torch import distributed
from torch.distributed.fsdp import fully_shard

import weft_torch

KINDS = ("packed", "padded")


def compare_on(rank: int, store: Path) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    distributed.init_process_group("gloo", init_method=store.as_uri(), rank=rank, world_size=len(KINDS))
    mesh = distributed.init_device_mesh("cpu", (len(KINDS),))
    eager = tiny_model("qwen3_moe", "eager", num_hidden_layers=2)
    expected = gradients_of(eager, sum(loss_of(eager, batch(kind)) for kind in KINDS) / len(KINDS))

    model = weft_torch.patch(tiny_model("qwen3_moe", "weft", num_hidden_layers=2))
    for unit in (*model.model.layers, model):
        fully_shard(unit, mesh=mesh)
    loss = loss_of(model, batch(KINDS[rank]))
    assert weft_operators_behind(loss) == {"experts", "attention", "rms_norm", "rope", "linear_cross_entropy"}
    got = {name: shard.full_tensor() for name, shard in gradients_of(model, loss).items()}
    assert_same_gradients(got, expected, tolerance(torch.float32))
    distributed.destroy_process_group()


def test_gradients_are_the_mean_over_the_ranks(tmp_path: Path) -> None:
    torch.multiprocessing.spawn(compare_on, (tmp_path / "store",), nprocs=len(KINDS))
