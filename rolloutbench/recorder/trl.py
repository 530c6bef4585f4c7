"""Records TRL's GRPOTrainer.

A callback's events do not reach inside a training step, where TRL generates, scores and computes
gradients. So, while training lasts, the callback wraps those methods on its one trainer.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, update_wrapper
from importlib import metadata
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import torch
from transformers import TrainerCallback

from rolloutbench.errors import InputError, suggest
from rolloutbench.recorder.clock import CHECKPOINT, EVAL
from rolloutbench.recorder.recorder import Recorder
from rolloutbench.types import Phase

__all__ = ["RecorderCallback"]

_TESTED_WITH = "1.20"
_Call = Callable[..., Any]

_TIMED = {
    "_calculate_rewards": Phase.REWARD,
    "_get_per_token_logps_and_entropies": Phase.UPDATE,
    "_save_checkpoint": CHECKPOINT,
    "evaluate": EVAL,
    "predict": EVAL,
}
_NEEDED = (
    *_TIMED,
    "_generate",
    "_generate_and_score_completions",
    "_metrics",
    "_tokenizer",
    "eos_token_ids",
    "reward_func_names",
    "use_vllm",
)
# These name one run or one place, and would show as differences between any two arms.
_UNRECORDED = ("seed", "data_seed", "output_dir", "logging_dir", "run_name", "local_rank")
_UNRECORDED_STEMS = ("hub_", "resume_from", "vllm_server_", "vllm_group_port")


class RecorderCallback(TrainerCallback):
    """`trainer.add_callback(RecorderCallback(trainer, "runs/grpo"))` writes `runs/grpo/seed-N`.

    `metric` is `eval_reward`, or one function's `eval_rewards/NAME/mean`. `devices`, `workload` and
    `hardware` replace what is read from the trainer and the machine.
    """

    def __init__(
        self,
        trainer: Any,
        folder: str | Path,
        *,
        metric: str = "eval_reward",
        devices: int | None = None,
        workload: str | None = None,
        hardware: str | None = None,
    ) -> None:
        _check_hooks(trainer)
        metrics = ["eval_reward", *(f"eval_rewards/{n}/mean" for n in trainer.reward_func_names)]
        if metric not in metrics:
            raise InputError(f'the trainer has no metric "{metric}"; {suggest(metric, metrics)}')
        self._trainer, self._metric = trainer, metric
        self._open = partial(
            _TrainerRecorder,
            folder,
            devices=_devices(trainer) if devices is None else devices,
            workload=workload or _workload(trainer),
            hardware=hardware,
        )
        self._training: _Training | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop(finished=False)  # an exception ends training with no event
        trainer = self._trainer
        if state is not trainer.state:
            raise InputError("this RecorderCallback was made for another trainer; make a new one")
        name, _ = _held_out(trainer)
        recorder = self._open(
            seed=args.seed,
            resume_from=state.global_step,
            metric=self._metric if name is None else f"{self._metric} ({name})",
            trainer=f"{type(trainer).__name__} of TRL {metadata.version('trl')}",
            config=_config(trainer),
        )
        self._training = _Training(trainer, recorder)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.begin_update()

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.end_update()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._training:
            self._training.end_step()

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any, **_: Any) -> None:
        name, dataset = _held_out(self._trainer)
        # TRL gives every dataset's reward the same key; only the timing's key names the dataset.
        ours = ("eval_runtime" if name is None else f"eval_{name}_runtime") in metrics
        if self._training and ours:
            if self._metric not in metrics:
                raise _unsupported(f'its evaluation reports no "{self._metric}"')
            self._training.recorder.first_evaluation(metrics[self._metric], _size(dataset))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._stop(finished=True)

    def _stop(self, finished: bool) -> None:
        if self._training:
            self._training.stop(finished)
            self._training = None


class _TrainerRecorder(Recorder):
    def _default_devices(self, world: int | None) -> None:
        """Where the trainer cannot count its devices, the world size is too few."""

    def first_evaluation(self, quality: float, prompts: int | None) -> None:
        if self._scored_step != self._step:
            self.evaluation(quality, prompts=prompts)


class _Training:
    """One call of `train`: the wrappers on the trainer, and what the current step has made."""

    def __init__(self, trainer: Any, recorder: _TrainerRecorder) -> None:
        self.recorder, self._trainer, self._clock = recorder, trainer, recorder._clock
        self._wrappers, self._update = ExitStack(), ExitStack()
        self._updating = False
        self._lengths: list[int] = []
        self._truncated: list[bool] = []
        self._rewards: list[float] = []
        self._early_sync_s = 0.0
        for name, phase in _TIMED.items():
            self._wrap(trainer, name, partial(self._timed, phase))
        self._wrap(trainer, "_generate", self._generate)
        self._wrap(trainer, "_generate_and_score_completions", self._score)
        if trainer.use_vllm:
            self._wrap(trainer.vllm_generation, "sync_weights", self._sync)
        # Without vLLM one model generates and learns, so sync is known to be 0.
        self._clock.seconds[Phase.SYNC] = 0.0
        if _devices(trainer) is None and recorder._writer and not recorder._writer.info.devices:
            recorder._warn(
                "The trainer cannot count the GPUs of a vLLM server or of a split model, so "
                "device-seconds are unknown; give the total as devices."
            )

    def begin_update(self) -> None:
        self._updating = True
        self._update.enter_context(self.recorder.phase(Phase.UPDATE))

    def end_update(self) -> None:
        self._updating = False
        self._update.close()

    def end_step(self) -> None:
        self.end_update()
        reward = fmean(self._rewards) if self._rewards else None
        self.recorder.end_step(lengths=self._lengths, truncated=self._truncated, reward=reward)
        self._lengths, self._truncated, self._rewards = [], [], []
        self._early_sync_s = 0.0

    def stop(self, finished: bool) -> None:
        self._wrappers.close()
        self.end_update()
        self.recorder._end(finished)

    def _wrap(self, owner: Any, name: str, wrapper: _Call) -> None:
        original = getattr(owner, name)
        wrapped = update_wrapper(partial(wrapper, original), original)
        self._wrappers.enter_context(patch.object(owner, name, wrapped))

    @property
    def _learning(self) -> bool:
        """False in an evaluation, and where another callback generates between steps."""
        return self._updating and self._trainer.model.training

    def _timed(self, phase: str, call: _Call, /, *args: Any, **kwargs: Any) -> Any:
        with self._clock.phase(phase):
            return call(*args, **kwargs)

    def _score(self, call: _Call, /, *args: Any, **kwargs: Any) -> Any:
        batch = self._timed(Phase.OTHER, call, *args, **kwargs)
        if self._learning:
            self._rewards.append(self._logged("reward"))
        return batch

    def _generate(self, call: _Call, /, *args: Any, **kwargs: Any) -> Any:
        generated = self._timed(Phase.ROLLOUT, call, *args, **kwargs)
        if self._learning:
            self._count(generated)
            if self._early_sync_s:
                self._clock.move(self._early_sync_s, EVAL, Phase.SYNC)
                self._early_sync_s = 0.0
        return generated

    def _sync(self, call: _Call, /, *args: Any, **kwargs: Any) -> Any:
        """TRL sends each version's weights once, to whichever generates first.

        If that is an evaluation, and the next step then needs no transfer, the step is charged it.
        Otherwise frequent evaluation would make training look cheaper.
        """
        with self._clock.phase(Phase.SYNC):
            before = self._clock.seconds.get(EVAL, 0.0)
            result = call(*args, **kwargs)
        self._early_sync_s = self._clock.seconds.get(EVAL, 0.0) - before
        return result

    def _count(self, generated: Any) -> None:
        """As TRL counts, before truncated completions are masked, and over all processes."""
        trainer = self._trainer
        ends = {*trainer.eos_token_ids, trainer._tokenizer.pad_token_id}
        try:
            completions, model_masks = generated[1:3]
            lengths = map(len, completions) if model_masks is None else map(sum, model_masks)
            rows = [(n, ids[-1] not in ends) for n, ids in zip(lengths, completions, strict=True)]
            local = torch.tensor(rows, dtype=torch.long, device=trainer.accelerator.device)
        except (TypeError, ValueError, KeyError, IndexError) as error:
            raise _unsupported("its _generate returns something new") from error
        counts, cut = trainer.accelerator.gather(local).T.tolist()
        if not math.isclose(fmean(counts), self._logged("completions/mean_length"), rel_tol=1e-4):
            raise _unsupported("what its _generate returns does not match the lengths it logs")
        self._lengths += counts
        self._truncated += map(bool, cut)

    def _logged(self, key: str) -> float:
        if not (logged := self._trainer._metrics["train"].get(key)):
            raise _unsupported(f'it logs no "{key}"')
        return float(logged[-1])


def _check_hooks(trainer: Any) -> None:
    if not any(kind.__name__ == "GRPOTrainer" for kind in type(trainer).__mro__):
        raise InputError(
            f"RecorderCallback's first argument is a {type(trainer).__name__}; give it TRL's "
            "GRPOTrainer, or time another trainer with rolloutbench.Recorder"
        )
    vllm = ["vllm_generation.sync_weights"] if getattr(trainer, "use_vllm", False) else []
    for name in (*_NEEDED, *vllm):
        try:
            attrgetter(name)(trainer)
        except AttributeError:
            raise _unsupported(f"its GRPOTrainer has no {name}") from None


def _unsupported(reason: str) -> InputError:
    return InputError(
        f"RecorderCallback cannot time TRL {metadata.version('trl')}: {reason}. Install TRL "
        f"{_TESTED_WITH}, or time the loop with rolloutbench.Recorder"
    )


def _devices(trainer: Any) -> int | None:
    served = trainer.use_vllm and trainer.args.vllm_mode == "server"
    if served or getattr(trainer, "is_model_parallel", False):
        return None
    return int(trainer.args.world_size * max(trainer.args.n_gpu, 1))


def _held_out(trainer: Any) -> tuple[str | None, Any]:
    """The evaluation set, or the first of several with its name."""
    sets = trainer.eval_dataset
    return next(iter(sets.items())) if isinstance(sets, dict) and sets else (None, sets)


def _size(dataset: Any) -> int | None:
    return len(dataset) or None if hasattr(dataset, "__len__") else None


def _workload(trainer: Any) -> str:
    data = trainer.train_dataset
    size = _size(data)
    name = getattr(getattr(data, "info", None), "dataset_name", None)
    prompts = ("streamed" if size is None else f"{size:,}") + " prompts"
    source = f" of {name}" if name else ""
    return f"{prompts}{source}, scored by {', '.join(trainer.reward_func_names)}"


def _config(trainer: Any) -> dict[str, Any]:
    config = {
        key: value
        for key, value in trainer.args.to_dict().items()
        if key not in _UNRECORDED and not key.startswith(_UNRECORDED_STEMS)
    }
    if loading := config.get("model_init_kwargs"):  # may hold a Hub access token
        config["model_init_kwargs"] = {k: v for k, v in loading.items() if "token" not in k}
    model = trainer.model.config.name_or_path or None
    return {**config, "model": model, "reward_funcs": list(trainer.reward_func_names)}
