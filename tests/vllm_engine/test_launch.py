import random

import numpy as np
import psutil
import pytest
import torch

from rolloutbench.errors import InputError, RunError
from rolloutbench.weights import weights_of
from tests.toys import generate, request
from tests.vllm_engine.engines import needs_vllm, new_engine, policy, shared_engine, workload

pytestmark = needs_vllm


def test_an_engine_turns_to_nccl_and_back_to_its_own_backend():
    engine = shared_engine()
    engine.leave()
    worker = engine._core.model_executor.driver_worker
    assert type(worker.weight_transfer_engine).__name__ == "NCCLWeightTransferEngine"
    engine.load(weights_of(policy()), 1)
    assert type(worker.weight_transfer_engine).__name__ == "FileBackend"


def test_too_little_memory_gets_the_mend_and_the_process_is_left_as_it_was():
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist()
        return generators, torch.get_rng_state().tolist(), torch.set_num_threads

    settings = workload(vllm={"gpu_memory": 1e-8})
    before = state()
    with pytest.raises(RunError, match=r"ran out of memory as it started; vllm\.gpu_memory"):
        new_engine(settings)
    assert state() == before


def test_a_lack_of_memory_in_a_pass_gets_the_mend(monkeypatch):
    engine = shared_engine()
    engine.add(request(0))
    monkeypatch.setattr(engine._core, "step", lambda: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(RunError, match=r"ran out of memory; .*lower rollout\.max_batch"):
        engine.step()


def test_settings_that_vllm_cannot_run_are_refused_with_the_mend():
    with pytest.raises(InputError, match='set dtype to "float32" or "bfloat16"'):
        new_engine(workload(dtype="float64"))
    with pytest.raises(InputError, match=r"attention heads .* use --engine torch"):
        new_engine(workload(vllm={"tensor_parallel": 3}))


def test_two_tensor_parallel_workers_take_an_update_sample_with_top_k_and_end_together():
    others = set(psutil.Process().children())
    engine = new_engine(workload({"top_k": 5}, vllm={"tensor_parallel": 2}))
    try:
        started = set(psutil.Process().children()) - others
        workers = [each for each in started if "resource_tracker" not in " ".join(each.cmdline())]
        newer = policy(seed=1)
        engine.sleep()
        engine.load(weights_of(newer), 1)
        chunk = generate(engine, [request(0)])[0]
        workers[-1].kill()
        with pytest.raises(RunError, match="a process of vLLM was killed"):
            generate(engine, [request(1)])
    finally:
        engine.close()
    logits = newer(torch.tensor([[3, 4, 5, *chunk.tokens]])).logits[0, 2:-1].detach()
    kept = logits.masked_fill(logits < logits.topk(5).values[:, -1:], -torch.inf).log_softmax(-1)
    expected = kept[range(len(chunk.tokens)), list(chunk.tokens)].tolist()
    assert chunk.logprobs == pytest.approx(expected, abs=2e-4)
    assert len(workers) == 2 and not psutil.wait_procs(workers, timeout=20)[1]
