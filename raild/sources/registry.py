"""Every source. A new one is registered here."""

from raild.sources import gnmi, jobs_file, nvue, slurm
from raild.sources.eapi import routes as eapi_routes
from raild.sources.eapi import source as eapi
from raild.sources.exporters import direct as exporters
from raild.sources.exporters import prometheus
from raild.sources.infiniband import counters as perfquery
from raild.sources.infiniband import source as infiniband
from raild.sources.infiniband import ufm
from raild.sources.kubernetes import source as kubernetes
from raild.sources.node import source as node
from raild.sources.snmp import source as snmp
from raild.sources.spec import SourceSpec

# Where several sources read one device, the values of the earlier one are preferred.
_MODULES = (
    gnmi,
    eapi,
    eapi_routes,
    nvue,
    snmp,
    node,
    exporters,
    prometheus,
    infiniband,
    perfquery,
    ufm,
    slurm,
    kubernetes,
    jobs_file,
)
SOURCES: dict[str, SourceSpec] = {module.SPEC.name: module.SPEC for module in _MODULES}


def under(section: str) -> list[SourceSpec]:
    return [spec for spec in SOURCES.values() if spec.under == section]
