"""Two real processes over gloo, against one plain learner that is given all the samples."""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from rolloutbench.errors import RunError
from rolloutbench.learn.batching import packed_batches
from rolloutbench.learn.learner import Learner
from rolloutbench.learn.sharded import ShardedLearner
from tests.learn.ranks import CASES, SHARES, history, setting

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """The folder with each rank's history, and the addresses that their sockets had."""
    folder = tmp_path_factory.mktemp("ranks")
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in CASES]
        ports = [str(server.getsockname()[1]) for server in servers]
    with ExitStack() as stack:
        processes = []
        for rank in "01":
            process = subprocess.Popen(
                [sys.executable, "-m", "tests.learn.ranks", rank, folder, *ports],
                cwd=Path(__file__).parents[2],
                env={**os.environ, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
                stdout=subprocess.PIPE,
                text=True,
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        output = "".join(process.communicate(timeout=180)[0] for process in processes)
    assert [process.returncode for process in processes] == [0, 0]
    return folder, set(output.split())


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_gradients_and_the_next_weights_of_one(ranks, case):
    if case == "lora":
        pytest.importorskip("peft")
    assert [len(packed_batches(share[0], 24)) for share in SHARES] == [1, 3]
    whole = [first + second for first, second in zip(*SHARES, strict=True)]
    expected = history(Learner(*setting(case)), case, whole)
    first, second = (load_file(ranks[0] / f"{case}-{rank}") for rank in range(2))
    got = {}
    for key in expected:
        match key.partition("/")[0]:
            case "rows":
                got[key] = torch.cat([first[key], second[key]])
                assert len(second[key]) == len(got[key]) // 2
            case "sum":
                got[key] = first[key] + second[key]
            case "same":
                got[key] = first[key]
                assert first[key] == second[key] > 0
            case "last":
                got[key] = second[key]
    torch.testing.assert_close(got, expected, rtol=1e-5, atol=1e-6)


def test_ranks_that_meet_on_loopback_use_no_other_interface(ranks):
    assert ranks[1] == {"127.0.0.1"}


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = taken.getsockname()
        with pytest.raises(RunError, match=f"127.0.0.1:{address[1]} .* port is free"):
            ShardedLearner(*setting("plain"), 0, 2, address)
