"""What `list` answers: the methods, protocols, workloads and cost profiles that are at hand."""

from dataclasses import dataclass

from rolloutbench import shipped
from rolloutbench.config import load_workload
from rolloutbench.methods import registry
from rolloutbench.protocol.file import shipped_protocols
from rolloutbench.record.schema import MethodInfo
from rolloutbench.virtual.profile import load_profile


@dataclass(frozen=True)
class ListedProtocol:
    name: str
    title: str
    question: str


@dataclass(frozen=True)
class ListedProfile:
    name: str
    description: str


@dataclass(frozen=True)
class ListedWorkload(ListedProfile):
    model: str


@dataclass(frozen=True)
class Catalogue:
    methods: list[MethodInfo]
    protocols: list[ListedProtocol]
    workloads: list[ListedWorkload]
    profiles: list[ListedProfile]


def catalogue() -> Catalogue:
    workloads = map(load_workload, shipped.names("workload"))
    return Catalogue(
        [registry.find(name).info() for name in registry.names()],
        [ListedProtocol(n, p.title or n, p.question) for n, p in shipped_protocols().items()],
        [ListedWorkload(each.name, each.description, each.model) for each in workloads],
        [ListedProfile(name, load_profile(name).description) for name in shipped.names("profile")],
    )
