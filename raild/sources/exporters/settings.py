"""The `exporters:` and `prometheus:` sections of a group of nodes."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, SecretStr, model_validator

from raild.formats.yaml_document import refusal
from raild.sources.http import BasicLogin, check_url
from raild.sources.settings import Duration, Port
from raild.sources.tls import TlsSettings

_LABEL = r"[A-Za-z_][A-Za-z0-9_]*"
_MATCHER = rf"""\s*{_LABEL}\s*(=~|!~|!=|=)\s*("([^"\\\n]|\\.)*"|'([^'\\\n]|\\.)*')\s*"""


def _check_label(text: str) -> str:
    if not re.fullmatch(_LABEL, text):
        raise refusal("should be the name of a label, such as instance or node")
    return text


def _check_selector(text: str) -> str:
    text = text.strip().removeprefix("{").removesuffix("}").strip().removesuffix(",")
    if text and not re.fullmatch(f"{_MATCHER}(,{_MATCHER})*", text):
        raise refusal("""should be PromQL matchers in quotes, such as 'cluster="a"'""")
    return text


_Label = Annotated[str, AfterValidator(_check_label)]


class _Interfaces(dict[str, str]):
    """A target's settings are hashed, so that a reload can tell which have changed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


class _Login(BasicLogin):
    secrets = ("password", "token")

    token: SecretStr | None = None
    """A bearer token, in place of a user and a password."""
    interfaces: Annotated[dict[str, str], AfterValidator(lambda given: _Interfaces(given))] = _Interfaces()
    """Names the interface of each RDMA device on Ethernet, as in `{mlx5_0: ens1np0}`. Without rdma_exporter, nothing
    else joins the two."""

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if self.token and self.user:
            raise refusal("user is given too; keep one", "token")
        if self.token and not re.fullmatch(r"[!-~]+", self.token.get_secret_value()):
            raise refusal("should be one word of ASCII", "token")
        if len(set(self.interfaces.values())) < len(self.interfaces):
            raise refusal("gives two RDMA devices the same interface", "interfaces")
        return self

    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token.get_secret_value()}"} if self.token else super().headers()


class ExporterSettings(_Login):
    port: Port | None = None
    """node_exporter's port. The default is the port in `address`, or else 9100."""
    node_exporter: bool = True
    """Whether the nodes run node_exporter."""
    rdma_port: Port | None = None
    """rdma_exporter's port, usually 9879, if the nodes run it."""
    dcgm_port: Port | None = None
    """dcgm-exporter's port, usually 9400, if the nodes run it."""
    tls: TlsSettings | None = None
    """Turns on HTTPS for all three, and says how to verify them."""

    @model_validator(mode="after")
    def _something_to_read(self) -> Self:
        if not (self.node_exporter or self.rdma_port):
            raise refusal("is missing; without node_exporter, only rdma_exporter gives the NICs", "rdma_port")
        return self


class PrometheusSettings(_Login):
    url: str
    """The base of its HTTP API, such as `http://prometheus:9090`. Thanos and Mimir have the same API."""
    selector: Annotated[str, AfterValidator(_check_selector)] = ""
    """PromQL matchers that pick this cluster's series, such as `'cluster="a"'`."""
    node_label: _Label = "instance"
    """The label whose value is the node's name or its `address`, short or full, with or without a port."""
    replica_labels: tuple[_Label, ...] = ("replica", "prometheus_replica")
    """The labels in which the copies from a pair of Prometheus servers differ. raild follows one copy."""
    tenant: str = ""
    """Mimir's tenant, which is sent as `X-Scope-OrgID`."""
    max_age: Duration = 150.0
    """The age from which a sample is not believed. Once raild knows the scrape interval, it waits for at most 2.5 of
    those and 15 s."""
    tls: TlsSettings = TlsSettings()
    """How to verify the server, and any client certificate."""

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        with_tls = "tls" in self.model_fields_set
        check_url(self.url, "should be like http://prometheus:9090, with no login", with_tls=with_tls)
        if not re.fullmatch(r"[!-~]*", self.tenant):
            raise refusal("should be one word of ASCII", "tenant")
        return self

    def headers(self) -> dict[str, str]:
        return super().headers() | ({"X-Scope-OrgID": self.tenant} if self.tenant else {})
