"""The series of cables in /metrics."""

from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from raild.api import documents
from raild.model.link_health import Limits, Medium, PcieErrors, Phy
from raild.model.shard import Shard, Share
from raild.serve import cables, exposition, families, metrics
from tests.lab.programs import need, run
from tests.wearing import Plant

ODD = 'a"b\\c%s{x}\né'
HEALTH = {family.name: family for family in families.HEALTH.values()}


def scrape(state):
    return b"".join([*metrics.text(state.report, state), *exposition.render(metrics.of_daemon(state))]).decode()


def samples(state):
    return [sample for family in text_string_to_metric_families(scrape(state)) for sample in family.samples]


def of_nic(plant, **options):
    """Return the health of the plant's NIC, by the end of each name and the labels that it adds."""
    wire = {"node": plant.nic.device, "hca": plant.nic.name}
    return {
        " ".join([s.name.removeprefix("raild_nic_port_"), *map(s.labels.get, HEALTH[s.name].labels[5:])]): s.value
        for s in samples(replace(plant.state, **options))
        if s.name in HEALTH and wire.items() <= s.labels.items()
    }


def devices(state):
    return {s.labels.get("node") or s.labels["switch"] for s in samples(state) if s.name in HEALTH}


def test_a_port_has_its_worst_lane_and_every_lane_only_on_request():
    plant = Plant()
    plant.change(plant.nic, receive_dbm=(1.0, -40.0, None, 0.5), bias_milliamps=(70.0, 0.0, None, 72.5))
    plant.change(plant.nic, transmit_dbm=(2.0, -40.0, None, 0.0), transmit_limits=Limits(low_warning=-3.0))
    plant.totals |= {(plant.nic, "raw_errors"): 900, (plant.nic, 0): 1000, (plant.nic, 3): 2}
    found = of_nic(plant.steps(2))
    assert plant.report.unix_time - found.pop("health_timestamp_seconds") == pytest.approx(plant.step, abs=1)
    assert found == {
        f"module_info Acme DR4-400 {plant.modules[plant.nic].serial} optical": 1,
        "module_temperature_celsius": 50,
        "receive_power_dbm": 0.5,
        "transmit_power_dbm": 0,
        "laser_bias_amperes": 0.0725,
        "receive_power_low_limit_dbm alarm": -8,
        "transmit_power_low_limit_dbm warning": -3,
        "phy_raw_errors_total": 900,
        "phy_effective_errors_total": 0,
        "phy_symbol_errors_total": 0,
        "fec_highest_bin": 3,
    }
    detail = of_nic(plant, lane_detail=True)
    assert {name: value for name, value in detail.items() if name.startswith("lane_")} == {
        "lane_receive_power_dbm 1": 1,
        "lane_receive_power_dbm 4": 0.5,
        "lane_transmit_power_dbm 1": 2,
        "lane_transmit_power_dbm 4": 0,
        "lane_laser_bias_amperes 1": 0.07,
        "lane_laser_bias_amperes 4": 0.0725,
    }
    assert [detail[f"fec_bin_codewords_total {n}"] for n in (0, 3, 15)] == [1000, 2, 0]


def test_what_is_not_read_is_absent():
    plant = Plant()
    end = plant.record.ends[0]
    end.module = replace(end.module, medium=Medium.COPPER, temperature_celsius=None, serial="S")
    end.phy, end.pcie_errors, end.pcie_time = Phy(raw_ber=1e-9), PcieErrors(3, None, 0), end.phy_time
    found = of_nic(plant)
    del found["health_timestamp_seconds"]
    assert found == {
        "module_info Acme DR4-400 S copper": 1,
        "phy_raw_error_ratio": 1e-9,
        "pcie_errors_total correctable": 3,
        "pcie_errors_total fatal": 0,
    }
    # The node goes on answering its sweeps.
    plant.log.take = lambda report: None
    assert of_nic(plant.steps(2)) and not of_nic(plant.steps(2))


def test_text_is_written_again_only_for_a_device_whose_readings_have_changed(monkeypatch):
    plant, written, write = Plant(), [], cables._lines
    scrape(plant.state)
    monkeypatch.setattr(cables, "_lines", lambda read, **kw: written.append(read[0][0].device) or write(read, **kw))
    plant.record.ends[0].phy = Phy(recoveries=7)
    plant.log.places.version += 1
    assert (of_nic(plant)["phy_recoveries_total"], written) == (7, ["gpu1"])


def test_kept_text_follows_new_readings_a_step_of_the_clock_and_readings_that_grow_old():
    plant = Plant()

    def check(later=0):
        state = replace(plant.state, report=replace(plant.report, unix_offset=plant.report.unix_offset + later))
        kept = [block.text for block in cables.render(state.report, state, ())]
        before = cables._kept.pop(plant.log)
        assert kept == [block.text for block in cables.render(state.report, state, ())]
        cables._kept[plant.log] = before
        return b"".join(kept)

    seen = [check()]
    plant.dim(plant.nic, 2)
    plant.steps(1)
    seen.append(check())
    plant.log.places.redate(-60)
    seen += [check(), check(later=86400)]
    assert len(set(seen)) == 4 and check() == seen[2]


def test_lean_and_shards_leave_out_the_same_devices_as_for_counters():
    plant = Plant()
    assert devices(plant.state) - devices(replace(plant.state, lean=True)) == {"spine1"}
    snapshot = replace(plant.report.snapshot, share=Share(Shard(0, 2), frozenset({"gpu1", "leaf2"})))
    assert devices(replace(plant.state, report=replace(plant.report, snapshot=snapshot))) == {"gpu1", "leaf2"}
    plant.dim(plant.toward("spine1", "leaf")[0], 3)
    assert "spine1" in devices(replace(plant.steps(5).state, lean=True))


@pytest.mark.parametrize("dual", [None, "bond"])
def test_series_pass_promtool_and_join_those_of_their_ports(dual):
    need("promtool")
    plant = Plant(dual=dual)
    plant.change(plant.nic, vendor=ODD)
    plant.dim(plant.port, 3)
    state = replace(plant.steps(4).state, lane_detail=True)
    run("promtool", "check", "metrics", input=scrape(state))
    found = samples(state)

    def labels(name):
        return sorted(sorted(s.labels.items()) for s in found if s.name == f"raild_{name}" and s.value)

    assert len({(s.name, *s.labels.items()) for s in found}) == len(found)
    for scope in ("nic_port", "switch_port"):
        assert labels(f"{scope}_receive_power_dbm") == labels(f"{scope}_up")
    assert ODD in {s.labels.get("vendor") for s in found}
    assert labels("cables_in_trouble") == [[("reason", "light_falling")]]
    (trouble,) = map(dict, labels("cable_trouble_info"))
    assert (trouble["node"], trouble["port"], trouble["remedy"]) == ("gpu1", plant.port.name, "clean")


@pytest.mark.parametrize(("problem", "gauge"), [("saving", "state_last_write"), ("judging", "cables_last_judgement")])
def test_a_problem_of_the_cable_log_is_one_of_raild(problem, gauge):
    state = Plant().state
    assert f"raild_{gauge}_successful 1" in scrape(state)
    state.cables = state.cables._replace(problems={problem: "it went wrong"})
    assert f"raild_{gauge}_successful 0" in scrape(state)
    assert documents.status(state)["troubles"] == ["it went wrong"]
    assert ("raild_cables_in_trouble" in scrape(state)) == (problem == "saving")
