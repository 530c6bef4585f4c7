"""Plans a study: its arms, its site and its folder."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from rolloutbench import seeds
from rolloutbench.cluster import hardware
from rolloutbench.errors import InputError
from rolloutbench.methods import registry
from rolloutbench.protocol import stored
from rolloutbench.protocol.arms import BASELINE, make_arms
from rolloutbench.protocol.file import ProtocolFile, load_protocol
from rolloutbench.protocol.folder import default_folders, folder_name, obstacle, stored_study
from rolloutbench.protocol.grid import read_grid
from rolloutbench.protocol.tuning import tuned_arms
from rolloutbench.record.schema import ArmInfo, ArmTuning, StudyInfo
from rolloutbench.run.arm import Arm
from rolloutbench.run.runner import Job
from rolloutbench.run.site import Site
from rolloutbench.run.siting import DEFAULT_VIRTUAL_DEVICES, choose_site, virtual_site
from rolloutbench.tasks import Task, load_task


@dataclass(frozen=True)
class Order:
    """What the user asked for: the arguments of `rolloutbench run`."""

    protocol: str
    method: str | None = None
    workload: str = "tiny"
    seeds: int | None = None
    steps: int | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    devices: int | None = None
    out: Path | None = None
    clock: str | None = None
    profile: str | None = None
    engine: str | None = None
    cluster: str = "local"
    ray_address: str | None = None
    first_seed: int = 0
    tune: bool = False
    looks: tuple[int, ...] = ()
    timing: str | None = None
    remake: bool = False


@dataclass(frozen=True)
class Study:
    info: StudyInfo
    arms: list[Arm]
    site: Site
    task: Task
    folder: Path
    looks: tuple[int, ...]  # the counts of seeds to run, each only if the one before is undecided
    untuned: list[Arm]  # as the protocol gives them
    stored: StudyInfo | None = None  # what the folder held when this was planned
    edited: tuple[str, ...] = ()  # arms to be made again
    notes: tuple[str, ...] = ()  # for the user, on what was taken from the folder

    @property
    def baseline(self) -> Arm:
        return next(arm for arm in self.arms if arm.name == BASELINE)

    def jobs(self) -> list[Job]:
        """A seed's arms run back to back, in an order of its own, so that none is always first."""
        jobs = []
        for seed in self.info.seeds:
            for arm in sorted(self.arms, key=lambda arm: _turn(arm, seed)):
                model = arm.control_of or arm.budget_of
                place = self._place(model, seed) if model else None
                jobs.append(Job(arm, seed, self._place(arm.name, seed), place))
        return jobs

    def _place(self, arm: str, seed: int) -> Path:
        return self.folder / folder_name(arm) / f"seed-{seed}"

    def missing(self) -> list[Job]:
        return [job for job in self.jobs() if not job.done or job.arm.name in self.edited]

    def with_seeds(self, count: int) -> "Study":
        info, first = self.info, self.info.seeds[0]
        changes = {
            "seeds": list(range(first, first + count)),
            "outgrown": info.outgrown or count not in info.looks,
            "settings": {**info.settings, "seeds": count},
        }
        return replace(self, info=info.model_copy(update=changes))

    def tuned(self, tuning: Mapping[str, ArmTuning]) -> "Study":
        arms, named = tuned_arms(self.untuned, tuning), {arm.name for arm in self.untuned}
        changes = {
            "arms": [*map(arm_info, arms), *(a for a in self.info.arms if a.name not in named)],
            "tuning": {**(self.info.tuning or {}), **tuning},
        }
        return replace(self, arms=arms, info=self.info.model_copy(update=changes))


def arm_info(arm: Arm) -> ArmInfo:
    return ArmInfo(
        name=arm.name,
        folder=folder_name(arm.name),
        methods=[each.name for each in arm.methods()],
        overrides=dict(arm.overrides),
        roles=list(dict.fromkeys(arm.roles)),
        tuned=dict(arm.tuned),
    )


def _turn(arm: Arm, seed: int) -> tuple[bool, bool, int]:
    """An arm that is modelled on another's run comes after it."""
    return bool(arm.control_of), bool(arm.budget_of), seeds.stream("arms", seed, arm.name)


def plan_study(order: Order) -> Study:
    """Checks all that can be known without loading weights, and writes nothing."""
    fresh = _plan(order, {})
    if order.out is not None:
        found = _placed(order, fresh, order.out)
        if isinstance(found, str):
            raise InputError(f"{order.out} {found}")
        return found
    # The folder that holds this very study, or else the first that is free.
    tries = (_placed(order, fresh, folder) for folder in default_folders(fresh.info))
    return next(found for found in tries if isinstance(found, Study))


def _placed(order: Order, fresh: Study, folder: Path) -> Study | str:
    """The study as it would run in this folder, or why it cannot."""
    elsewhere = "Nothing was changed; choose another --out"
    if (old := stored_study(folder)) is None:
        problem = obstacle(folder, fresh.info)
        return f"{problem}. {elsewhere}" if problem else replace(fresh, folder=folder)
    recorded = stored.recorded_defaults(old, fresh.info, order.workload)
    study = _plan(order, recorded) if recorded else fresh
    if changed := stored.conflicts(old, study.info):
        return f"holds a study with other settings: {'; '.join(changed[:4])}. {elsewhere}"
    if (edited := stored.edited_arms(old, study.arms)) and not order.remake:
        return (
            f"holds a study with other settings: the code of a method has changed in "
            f"{', '.join(edited)}. Add --remake to make those arms again and keep the others. "
            f"{elsewhere} for a new study"
        )
    if order.out is None and stored.adds_to(old, study.info):
        return "holds a smaller study"
    info = stored.merged(stored.as_far_as_run(old, folder), study.info)
    if len({arm.folder.lower() for arm in info.arms}) < len(info.arms):
        return f"has an arm whose folder a new arm would share. {elsewhere}"
    asked = study.looks if order.seeds or order.looks or not old.looks else info.looks
    looks = tuple(count for count in asked if count >= len(info.seeds)) or (len(info.seeds),)
    kept = ", ".join(f"{key} = {value}" for key, value in recorded.items())
    notes = [f"The study goes on with the settings recorded in it: {kept}."] if kept else []
    doubts = (*study.site.warnings, *stored.changed_loop(old, study.arms, study.site.devices))
    site = replace(study.site, warnings=doubts)
    study = replace(study, info=info, site=site, folder=folder, looks=looks, stored=old)
    study = replace(study, edited=tuple(edited), notes=tuple(notes)).with_seeds(looks[0])
    return study.tuned(old.tuning) if old.tuning else study


def _plan(order: Order, recorded: Mapping[str, Any]) -> Study:
    name, protocol = load_protocol(order.protocol)
    given = protocol.method if order.method is None else order.method
    method = [] if given is None else registry.parse(given)
    overrides = {**order.overrides, **({"train.steps": order.steps} if order.steps else {})}
    arms = make_arms(name, protocol, method, order.workload, overrides, recorded)
    if len({folder_name(arm.name).lower() for arm in arms}) < len(arms):
        raise InputError(f"{name}: two arms would share a folder; give them plainer names")
    workload = next(arm.workload for arm in arms if arm.name == BASELINE)
    flags = (order.clock, order.profile, order.engine, order.cluster, order.ray_address)
    site = choose_site(workload, order.devices, *flags)
    site = _emulated_on_one_gpu(order, site, arms) or site
    site = replace(site, timing=order.timing)
    if order.timing == "turns" and not (site.takes_turns or site.virtual):
        raise InputError("--timing turns needs --engine torch and --cluster local")
    # On one device, an arm that asks for fewer would only repeat another.
    arms = [arm for arm in arms if arm.device_share == 1 or len(site.devices) > 1]
    for arm in arms:
        arm.check(arm.devices(site.devices), site.market(arm.workload))
        if arm.control_of and arm.budget_of:
            raise InputError(f"{name}: an arm cannot be a control and have a matched cost too")
    arms, site = _within_reach(arms, [recipe.name for recipe in method], site)
    if len(site.devices) < protocol.min_devices:
        few = (
            f"On fewer than {protocol.min_devices} devices some methods of {name} may have nothing "
            f"to act on; --clock virtual --devices {protocol.min_devices} emulates enough."
        )
        site = replace(site, warnings=(*site.warnings, few))
    # The most demanding arm decides whether prompts fit and held-out data is needed.
    widest = max((arm.workload for arm in arms), key=lambda each: each.rollout.max_new_tokens)
    if len({bool(arm.workload.train.eval_every) for arm in arms}) > 1:
        raise InputError(f"{name}: train.eval_every must be 0 in all arms or in none")
    task = load_task(widest)
    info = _info(order, name, protocol, [recipe.name for recipe in method], arms, site, task)
    if order.tune or protocol.tune or "fair" in protocol.findings:
        info = info.model_copy(update={"grid": read_grid(workload)})
    return Study(info, arms, site, task, Path(), tuple(info.looks), arms)


def _emulated_on_one_gpu(order: Order, site: Site, arms: list[Arm]) -> Site | None:
    """Unless a flag says otherwise, methods that need more than one GPU get virtual replicas."""
    chosen = order.devices or order.clock or order.engine == "vllm" or order.cluster != "local"
    if chosen or len(site.devices) > 1 or site.devices[0] == hardware.CPU:
        return None
    try:
        for arm in arms:
            arm.check(site.devices)
    except InputError:
        given = (site.profile_name, site.profile) if order.profile else (None, None)
        virtual = virtual_site(arms[0].workload, DEFAULT_VIRTUAL_DEVICES, *given)
        note = (
            f"There is one GPU and the methods need more, so {len(virtual.devices)} replicas are "
            "emulated on it. Tokens and learning are real; times come from a cost profile."
        )
        return replace(virtual, warnings=(*virtual.warnings, note))
    return None


def _within_reach(arms: list[Arm], asked: list[str], site: Site) -> tuple[list[Arm], Site]:
    """Leaves out the arms of a drafter that the protocol supplied, if the engine cannot draft."""
    kept = []
    for arm in arms:
        try:
            arm.require(site.capabilities, site.devices, site.engine)
        except InputError as error:
            if arm.drafter is None or arm.drafter.name in asked:
                raise
            note = f"No drafter ran, and the arms that draft are left out: {error}."
            site = replace(site, warnings=tuple(dict.fromkeys((*site.warnings, note))))
        else:
            kept.append(arm)
    return kept, site


def _info(
    order: Order,
    name: str,
    protocol: ProtocolFile,
    method: list[str],
    arms: list[Arm],
    site: Site,
    task: Task,
) -> StudyInfo:
    if order.looks and order.seeds not in (None, order.looks[-1]):
        raise InputError("--looks says how many seeds to run; leave out --seeds")
    looks = list(order.looks) or [order.seeds or protocol.seeds]
    count = looks[0]
    workload = next(arm.workload for arm in arms if arm.name == BASELINE)
    settings = {
        "protocol": name,
        "arms": [arm.name for arm in arms],
        "seeds": count,
        "first seed": order.first_seed,
        "devices": list(site.devices),
        "mode": site.mode.value,
        "engine": site.engine,
        "cluster": site.cluster,
        "workload": workload.model_dump(mode="json", exclude={"description"}),
        "methods": {
            arm.name: {each.name: {**each.params, "code": each.code} for each in arm.methods()}
            for arm in arms
        },
        "profile": site.profile.model_dump() if site.virtual and site.profile else None,
        "overrides": [dict(arm.overrides) for arm in arms],
        "data and reward": task.digest,
    }
    return StudyInfo(
        protocol=name,
        title=protocol.title or name,
        question=protocol.question,
        findings=list(protocol.findings),
        method=method,
        workload=workload.name,
        seeds=list(range(order.first_seed, order.first_seed + count)),
        arms=list(map(arm_info, arms)),
        command=_command(order),
        settings=settings,
        looks=looks,
    )


def _command(order: Order) -> str:
    words = ["rolloutbench", "run", order.protocol]
    for flag in (
        "method",
        "workload",
        "seeds",
        "first_seed",
        "steps",
        "clock",
        "devices",
        "profile",
        "engine",
        "cluster",
        "timing",
    ):
        if (value := getattr(order, flag)) != getattr(Order, flag):
            words += ["--" + flag.replace("_", "-"), str(value)]
    words += ["--tune"] * order.tune
    words += ["--looks", ",".join(map(str, order.looks))] * bool(order.looks)
    for key, value in order.overrides.items():
        words += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
    return shlex.join(words)
