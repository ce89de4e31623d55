"""One daemon beside two shards of the same simulated fabric, under real Prometheus and Alertmanager.

Shard 0 is a pair, which Prometheus scrapes. Shard 1 is scraped by an agent, which writes remotely. The single daemon
is scraped as a drill, whose devices and jobs have production's names.
"""

import json
import shutil
import signal
import time

from raild.sim.hardware import Shape
from tests.lab.alerting import Alerting
from tests.lab.daemon import Raild
from tests.lab.network import Lab
from tests.lab.programs import wait_for
from tests.lab.simulation import Simulation

SHARDS = {"one": None, "0a": 0, "0b": 0, "1": 1}


def start(lab):
    simulation = Simulation(lab.folder, "leaf-down", Shape(gpus=2), 1.0)
    lab.host.call(simulation.__enter__)
    lab.stack.callback(simulation.__exit__)
    daemons = {}
    for name, index in SHARDS.items():
        folder = lab.folder / name
        folder.mkdir()
        for file in ("known_hosts", "id_ed25519"):
            shutil.copy(lab.folder / file, folder)
        settings = simulation.targets | {"jobs": {"file": str(lab.folder / "jobs.yml")}, "cluster": "one"}
        settings |= {"drill": True} if index is None else {"cluster": "sharded", "shard": {"index": index, "count": 2}}
        daemons[name] = lab.stack.enter_context(Raild(folder, settings, lab.host))
    addresses = [daemon.url.removeprefix("http://") for daemon in daemons.values()]
    alerting = Alerting(lab, addresses[1:-1], drill=addresses[:1])
    alerting.start_agent(addresses[-1])
    return simulation, daemons, alerting


def test_shards_give_the_totals_and_the_one_page_of_a_single_daemon():
    with Lab() as lab:
        simulation, daemons, alerting = start(lab)

        def agreed(query, least=1):
            """The values by their labels, once both clusters give the same."""
            one, sharded = (
                {str(labels): value for labels, value in alerting.query(query.replace("NAME", cluster))}
                for cluster in ("one", "sharded")
            )
            return one if one == sharded and sum(one.values()) >= least else None

        def summed(family, labels):
            own = f'{family} * on (job, instance) group_left (shard) raild_shard_info{{cluster="NAME"}}'
            return f"sum by ({labels}) (max without (instance) ({own}))"

        wait_for(lambda: alerting.query("count(instance:raild_shard_info:complete) == 4"), "all four to watch")
        # Each port is exported by one shard, and the spines' link state by no other.
        for family in ("raild_switch_port_up", "raild_switch_port_receive_bytes_total * 0 + 1", "raild_link_up"):
            wait_for(lambda f=family: agreed(summed(f"({f})", "node, hca, switch, port"), 16), family)
        assert [daemons[name].api("status")["shard"]["units"] for name in ("0a", "1")] == [["leaf01"], ["leaf03"]]

        # The daemons began to count at different times, so it is what they add between two standstills that counts.
        jobs, rails = (
            summed("raild_job_transmit_bytes_total", "job_id, rail"),
            summed("raild_rail_receive_bytes_total", "unit, rail"),
        )

        def standstill():
            with simulation.paused():
                since = time.time() + 2
                read = f"min(raild_target_last_success_timestamp_seconds) > {since}"
                wait_for(lambda: alerting.query(f"{read} and max(raild_rail_receive_bytes_per_second) == 0"), "rest")
                return [
                    {str(k): v for query in (jobs, rails) for k, v in alerting.query(query.replace("NAME", cluster))}
                    for cluster in ("one", "sharded")
                ]

        def added_alike():
            """A daemon that a busy machine kept from its polls starts a new baseline, so this may take two tries."""
            before = standstill()
            moving = 'count(job_id_rail:raild_job_transmit_bytes_per_second:sum{job_id="4242"} > 1e9) == 4'
            wait_for(lambda: alerting.query(moving), "the job that spans both shards to send")
            one, sharded = ({k: b[k] - a.get(k, 0) for k in b} for a, b in zip(before, standstill(), strict=True))
            return one == sharded and one

        added = wait_for(added_alike, "equal totals")
        assert (len(added), added["{'job_id': '4242', 'rail': '1'}"] > 1e9) == (8, True)

        simulation.change(simulation.stage.strike)
        wait_for(lambda: len(alerting.delivered("pager")) >= 2, "both clusters' pages")
        for name in ("rail:raild_rail_links_down:sum", "job_id:raild_job_ranks_affected:sum"):
            wait_for(lambda n=name: agreed(f'sum without (job, cluster) ({n}{{cluster="NAME"}})', 4), name)
        # The other shard does not report it, but is not silent on it either.
        status = wait_for(
            lambda: "in another shard, leaf02" in (r := daemons["1"].command("status")).stdout and r, "a note"
        )
        assert "shard 1 of 2 has the whole map, but watches unit leaf03" in " ".join(status.stdout.split())
        why = daemons["1"].command("why", "--job", "4242", "--json")
        answer = json.loads(why.stdout)
        assert (answer["verdict"], answer["partial"], "this is partial" in why.stderr) == ("network", True, True)

        daemons["0a"].process.stop(signal.SIGKILL)
        wait_for(lambda: alerting.query("count_over_time((up == 0)[5s:1s]) >= 5"), "one of the pair to stay down")
        assert [labels["alertname"] for labels, _ in alerting.query('ALERTS{alertname=~"Raild(Twin)?Down"}')] == [
            "RaildTwinDown"
        ]
        pages = {page["labels"].pop("cluster"): page for page in alerting.delivered("pager")}
        assert [(m["status"], len(m["alerts"])) for m in alerting.messages("pager")] == [("firing", 1)] * 2
        assert [pages[name]["labels"].pop("job") for name in ("one", "sharded")] == ["raild-drill", "raild"]
        assert pages["sharded"]["labels"] == pages["one"]["labels"] and pages["one"]["labels"]["switch"] == "leaf02"
        drill, real = (
            pages[name]["annotations"]["description"].removeprefix(f"{name}: ") for name in ("one", "sharded")
        )
        before, said, after = drill.partition("This is a drill, so touch nothing. A real page would say: ")
        assert said and before + after == real and "Affected jobs: 4242 (ranks " in real
        runbook = pages["one"]["annotations"]["runbook_url"]
        assert runbook == f"{daemons['one'].url}/docs/findings.md#leaf_down"
        assert '<h2 id="leaf_down">' in lab.host.fetch(runbook)[1]

        # The drill's page ends with its daemon, and the twin that is left ends the other.
        daemons["one"].process.stop(signal.SIGKILL)
        simulation.change(lambda: simulation.stage.mend("leaf-down"))
        wait_for(lambda: [page["status"] for page in alerting.delivered("pager")].count("resolved") == 2, "the ends")
        assert not alerting.query('ALERTS{alertname="RaildDown"}')
        check_clusters_stay_apart(alerting)


def check_clusters_stay_apart(alerting):
    """Only the cluster `faulty` has the causes. All three have the effects, with the same places and ids."""
    place = {"job": "raild", "switch": "spine1", "unit": "su1", "rail": "3", "id": "same"}
    causes = [
        place | {"alertname": f"Raild{n}", "cluster": "faulty"} for n in ("MonitorBlind", "SpineDown", "LeafDown")
    ]
    effects = [
        place | {"alertname": f"Raild{name}", "severity": severity} | cluster
        for name, severity in (("TargetUnreachable", "warning"), ("EcmpImbalance", "critical"), ("QpSkew", "info"))
        for cluster in ({"cluster": "faulty"}, {"cluster": "well"}, {})
    ]

    def apart():
        groups = alerting.grouped(causes + effects)
        return sorted([labels.get("cluster", "") for labels in group] for group in groups)

    wait_for(lambda: apart() == [[""]] * 3 + [["faulty"]] * 3 + [["well"]] * 3, "a group for each", 10)
