"""Protocol 3 on an engine that drafts by itself."""

from rolloutbench.run import sampler
from rolloutbench.virtual.emulated import EmulatedCluster


def test_the_probe_asks_each_pool_for_its_depth_and_reports_tokens_a_pass(emulate, monkeypatch):
    asked = set()

    def generate(cluster, groups, generate=sampler.generate):
        asked.update(each.draft.depth for group in groups for each in group if each.draft)
        return generate(cluster, groups)

    monkeypatch.setattr(sampler, "generate", generate)
    monkeypatch.setattr(EmulatedCluster, "drafter", "vLLM MTP, depths up to 8")
    depths = {"all": 6, "bulk": 2, "tail": 8}
    settings = {f"rollout.draft_depths.{pool}": depth for pool, depth in depths.items()}
    settings["rollout.draft_depths.tial"] = 8
    settings |= {"vllm.speculation": "mtp", "train.eval_every": 0, "rollout.max_new_tokens": 8}
    summary = emulate("protocol-3", "tailsieve", "--seeds", 1, steps=2, settings=settings)
    assert "draft_depths names tial, and the pools that drafted are bulk, tail" in str(summary)
    row = summary["findings"]["acceptance"][-1]
    assert row["depth_by_pool"] == depths and asked == {2, 6, 8}
    assert (row["drift"], row["frozen"], row["refreshed_acceptance"]) == (2, True, None)
    assert row["tokens_per_pass_by_pool"].keys() == depths.keys()
