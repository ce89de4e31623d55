"""What an operator gives to a scheduler has the scheduler's spelling of each node, whatever the inventory's is."""

import pytest

from raild.api.place import place
from raild.formats.schedulers import hostlist
from raild.model.job import Allocation, Job
from raild.model.observation import PROMETHEUS, Target
from tests.rig import Rig


@pytest.mark.parametrize(
    ("listed", "spelled"),
    [
        ([], ["a1", "a2", "10.0.0.3"]),
        (["A1"], ["A1", "a2", "10.0.0.3"]),
        (["b.dc.example"], ["a1.dc.example", "a2.dc.example", "10.0.0.3"]),
    ],
)
def test_spelling(listed, spelled):
    assert hostlist.as_scheduled(["a1.dc.example", "a2.dc.example", "10.0.0.3"], listed) == spelled


class FullNames(Rig):
    @property
    def nodes(self):
        return [f"gpu{n}.dc.example" for n in range(1, 5)]

    @nodes.setter
    def nodes(self, _):
        pass


def test_advice_and_host_file_have_slurms_short_names():
    rig = FullNames()
    rig.jobs = (Job("42", (Allocation("gpu1"), Allocation("gpu2"))),)
    assert place(rig.run(3).report, {"tp": "4", "dp": "2"})["nodes"] == ["gpu3", "gpu4"]
    rig.off.add("leaf1")
    assert rig.run(4).finding.action.endswith("exclude gpu[1-4].")


@pytest.mark.parametrize(
    ("source", "way"), [("exporters", "through its exporters"), (PROMETHEUS, "the scrapes of Prometheus")]
)
def test_silent_node_is_told_in_words(source, way):
    class Scraped(Rig):
        def target(self, name):
            return Target(name, source, "node") if name in self.nodes else super().target(name)

    rig = Scraped().run(2)
    rig.silent.add("gpu1")
    assert rig.run(5).finding.summary.startswith(f"gpu1 does not answer {way},")
