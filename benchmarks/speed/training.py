"""Generated tokens per training second, against TRL's GRPOTrainer."""

import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.speed import reward, turns
from rolloutbench.loop.arm import ArmConfig
from rolloutbench.loop.prompts import epochs
from rolloutbench.models import load_model
from rolloutbench.record.reader import read_table
from rolloutbench.run.choice import choose_resources
from rolloutbench.run.job import Job
from rolloutbench.run.runner import Runner
from rolloutbench.tasks import load_task

# Small enough that both arms sample the starting policy throughout, and so meet like lengths.
LEARNING_RATE = 1e-6


def against_trl(workload, steps, rounds, passes=1):
    """TRL generates a batch at once, and takes its gradient in `passes`."""
    workload = workload.changed(
        data={"reward": f"{reward.__file__}:score"},
        train={"steps": steps, "learning_rate": LEARNING_RATE},
    )
    task = load_task(workload)
    _trl(workload.changed(rollout={"max_new_tokens": 4}, train={"steps": 1}), task, 0, passes)
    arms = {
        "rolloutbench": lambda seed: _ours(workload, task, seed),
        "TRL": lambda seed: _trl(workload, task, seed, passes),
    }
    return list(turns.compared(turns.rates(arms, rounds), "rolloutbench"))


def _ours(workload, task, seed):
    """The workers end with each turn, which leaves the memory to TRL."""
    resources = choose_resources(workload, None, engine="torch")
    with resources.open(workload, task) as cluster, tempfile.TemporaryDirectory() as folder:
        runner = Runner(resources, cluster, task, 0.0)
        runner.warm_up(workload)
        runner.run(
            Job(resources.place(ArmConfig("baseline", workload)), seed, Path(folder)),
            lambda step: None,
        )
        steps = read_table(Path(folder), "steps", ["tokens", "step_s"]).to_pydict()
    return sum(steps["tokens"]), sum(steps["step_s"])


def _trl(workload, task, seed, passes):
    """The same prompts in the same order, with all that TRL could spare switched off."""
    import datasets
    import transformers
    import trl

    rollout, steps = workload.rollout, workload.train.steps
    tokenizer = transformers.AutoTokenizer.from_pretrained(workload.model_source)
    order = zip(range(steps * rollout.prompts_per_step), epochs(task.train, seed), strict=False)
    prompts = [_text(tokenizer, prompt) for _, (prompt, _) in order]
    lengths, marks = [], []

    def rewards(completions, completion_ids, **_):
        lengths.extend(map(len, completion_ids))
        return [reward.score("", str(completion), "") for completion in completions]

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            marks.append(perf_counter())

        on_step_end = on_step_begin

    with tempfile.TemporaryDirectory() as folder:
        settings = trl.GRPOConfig(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            beta=0.0,
            num_generations=rollout.group_size,
            per_device_train_batch_size=rollout.prompts_per_step * rollout.group_size // passes,
            gradient_accumulation_steps=passes,
            max_completion_length=rollout.max_new_tokens,
            temperature=rollout.temperature,
            learning_rate=LEARNING_RATE,
            max_steps=steps,
            shuffle_dataset=False,
            seed=seed,
            report_to=[],
            logging_strategy="no",
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(
            model=load_model(workload.model_source, workload.dtype, "cpu", False),
            processing_class=tokenizer,
            reward_funcs=rewards,
            args=settings,
            train_dataset=datasets.Dataset.from_dict({"prompt": prompts}),
            callbacks=[Clock()],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return sum(lengths), marks[-1] - marks[0]


def _text(tokenizer, prompt):
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt.text}]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        assert tuple(ids) == prompt.tokens
        return messages
    assert tuple(tokenizer(prompt.text)["input_ids"]) == prompt.tokens
    return prompt.text
