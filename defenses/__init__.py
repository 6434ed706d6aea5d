"""Providers: one file for each way of training a model to share."""

from ppaudit.api.provider import Provider
from ppaudit.defenses.dp.distill import Distill
from ppaudit.defenses.dp.heads.provider import PrivateHead
from ppaudit.defenses.dp.provider import Private
from ppaudit.defenses.dp.subspace.provider import PrivateSubspace
from ppaudit.defenses.federated.client_dp import ClientPrivate
from ppaudit.defenses.federated.fedavg import FedAvg
from ppaudit.defenses.federated.fedmed import FedMed
from ppaudit.defenses.federated.fomaml import FirstOrderMaml
from ppaudit.defenses.federated.matching import Matching
from ppaudit.defenses.federated.one_shot import OneShot
from ppaudit.defenses.federated.prototypical import Prototypical
from ppaudit.defenses.federated.reptile import Reptile
from ppaudit.defenses.federated.vertical import Vertical
from ppaudit.defenses.graft import Graft
from ppaudit.defenses.teacher import Teacher
from ppaudit.runtime.errors import InputError
from ppaudit.runtime.plugins import installed

_BUILT_IN = (
    Teacher,
    Graft,
    Private,
    PrivateHead,
    PrivateSubspace,
    Distill,
    FedAvg,
    FedMed,
    OneShot,
    Reptile,
    FirstOrderMaml,
    Prototypical,
    Matching,
    ClientPrivate,
    Vertical,
)


def providers() -> dict[str, type[Provider]]:
    return installed("ppaudit.providers", _BUILT_IN)


def provider_named(name: str) -> type[Provider]:
    known = providers()
    if name not in known:
        raise InputError(f"No provider '{name}' is installed. There are: {', '.join(known)}.")
    return known[name]
