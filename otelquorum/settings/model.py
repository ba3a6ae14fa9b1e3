"""The complete settings model, with every default."""

from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr

from otelquorum.common.models import Duration, StrictModel, Text
from otelquorum.frameworks.rows import Frameworks
from otelquorum.frameworks.table import FrameworkTable, builtin_table
from otelquorum.graph.series.measures import EXPORTED_EDGES, KINDS
from otelquorum.policy.core.model import Policy, Workflows
from otelquorum.quorum.settling import SettleConfig
from otelquorum.quorum.states import Tolerances
from otelquorum.runs.config import Retention, RunConfig, ServiceCaps
from otelquorum.settings.access import AccessSettings
from otelquorum.settings.investigate import InvestigateSettings
from otelquorum.settings.logs import LogSettings
from otelquorum.settings.outbound import OutboundSettings
from otelquorum.settings.supervisor import SupervisorSettings
from otelquorum.settings.web import WebSettings


def _node_id(given: str) -> str:
    kind, _, name = (part.strip() for part in given.partition(":"))
    if kind.lower() not in KINDS or not name:
        raise ValueError(f"must be KIND:NAME, where the kind is one of {', '.join(KINDS)}")
    return f"{kind.lower()}:{name}"


def _not_zero(duration: int) -> int:
    if duration <= 0:
        raise ValueError("must be more than 0; for no purging, use 3650d")
    return duration


_RetentionPeriod = Annotated[Duration, AfterValidator(_not_zero)]
_Cap = Annotated[int, Field(ge=1)]


class DeclaredEdge(StrictModel):
    """A graph edge that the user declares, because spans do not show it."""

    source: Annotated[Text, AfterValidator(_node_id)]
    target: Annotated[Text, AfterValidator(_node_id)]


class GraphSettings(StrictModel):
    """The `graph` section."""

    edges: list[DeclaredEdge] = Field(default_factory=list)
    exported_edges: Annotated[int, Field(ge=0)] = EXPORTED_EDGES


class Limits(StrictModel):
    """The `limits` section: caps that apply to each service."""

    open_runs: _Cap = ServiceCaps().open_runs
    receipts: _Cap = ServiceCaps().receipts
    workflows: _Cap = ServiceCaps().workflows
    branches: _Cap = ServiceCaps().branches


class DaemonOnlySettings(
    AccessSettings, OutboundSettings, WebSettings, InvestigateSettings, SupervisorSettings
):
    """The settings that only a running daemon reads. They may refer to that daemon's environment
    and files, so offline commands and policy reloads skip them."""


class Settings(DaemonOnlySettings, LogSettings):
    """All settings of the daemon."""

    database: SecretStr = SecretStr("sqlite:///otelquorum.db")
    settle: Duration = SettleConfig().settle
    max_hold: Duration = SettleConfig().max_hold
    clock_tolerance: Duration = Tolerances().clock_tolerance
    max_clock_ahead: Duration = Tolerances().max_clock_ahead
    max_pause: Duration = Tolerances().max_pause
    retention: _RetentionPeriod = Retention().other
    complete_retention: _RetentionPeriod | None = None
    limits: Limits = Limits()
    workflows: Workflows = Field(default_factory=list)
    frameworks: Frameworks = ()
    discovery: bool = True
    graph: GraphSettings = GraphSettings()

    @property
    def policy(self) -> Policy:
        return Policy(workflows=self.workflows)

    @property
    def framework_table(self) -> FrameworkTable:
        return FrameworkTable(self.frameworks) if self.frameworks else builtin_table()

    @property
    def tolerances(self) -> Tolerances:
        return Tolerances(self.clock_tolerance, self.max_clock_ahead, self.max_pause)

    @property
    def run_config(self) -> RunConfig:
        return RunConfig(
            self.tolerances,
            SettleConfig(self.settle, self.max_hold),
            ServiceCaps(**self.limits.model_dump()),
            Retention(self.complete_retention or self.retention, self.retention),
            self.routes,
        )
