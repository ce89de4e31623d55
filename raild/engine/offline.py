"""A fabric from saved files, by the same steps as the daemon's."""

from collections.abc import Iterable, Mapping

from raild.formats import fabric_files
from raild.model.errors import FormatError
from raild.model.fabric import Basis, Fabric
from raild.model.inventory import CablingRow, Declarations, Subnet
from raild.topology.build import build
from raild.topology.memory import Memory


def fabric_from(files: Iterable[tuple[str, bytes]], descriptions: Mapping[str, str]) -> Fabric:
    """From the name and content of each file, and a node name map."""
    survey, rows = fabric_files.parse(files)
    declared = Declarations(cabling=rows, subnets=(Subnet(survey.name, descriptions=descriptions),))
    fabric, _ = build(declared, Memory().learn(survey), settled=True)
    _require_agreement(fabric, rows)
    if not fabric.leaves:
        raise FormatError("these files show switches, but no host that is cabled to one; there is nothing to audit")
    return fabric


def _require_agreement(fabric: Fabric, rows: Iterable[CablingRow]) -> None:
    names = fabric.device_names
    for row in rows:
        nic, switch = fabric.nics.get((names.find(row.node) or "", row.hca)), names.find(row.switch)
        seen = [link for link in nic.links if link.basis is Basis.OBSERVED] if nic else []
        if seen and nic and len(seen) == len(nic.links) and switch and all(link.switch != switch for link in seen):
            raise FormatError(
                f"{row.place}: {row.node} {row.hca} goes to {row.switch}, but to {seen[0].switch} in the capture; "
                "if the table is the intended cabling, give it as --plan"
            )
