from functools import partial

import torch

from rolloutbench.config import load_workload
from rolloutbench.engines.embedded.host import EmbeddedHost
from rolloutbench.workers.device import Device


def test_a_device_never_lets_cudnn_plan_attention():
    torch.backends.cuda.enable_cudnn_sdp(True)
    workload = load_workload("tiny")
    Device(workload, partial(EmbeddedHost, workload, frozenset()))
    assert not torch.backends.cuda.cudnn_sdp_enabled()
