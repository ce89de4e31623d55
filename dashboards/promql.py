"""The pieces of PromQL that panels share.

Queries are written without `job` and `instance`, which `scoped` adds. Joins stay inside one daemon, and only their
results are merged, by the maximum, so that a pair of daemons neither doubles a sum nor breaks a join.
"""

import re

# Grafana escapes the values of a variable for a regex only if it can have several. The others go with `=`.
PLACE = 'rail=~"$rail", unit=~"$unit"'
JOB = 'job_id=~"$job_id"'
SWITCH = 'switch="$switch"'
CABLE = 'switch="$switch", port="$port"'
NIC = 'node="$node", hca=~"$hca"'

STATUS = "instance:raild_status:code"
CLUSTERS = "instance:raild_cluster:group"
FINDINGS = "instance:raild_finding:held"
WIRE = "node, hca, nic_port"


def scoped(query: str) -> str:
    def narrow(match: re.Match[str]) -> str:
        return f'{match[1]}{{job=~"$job", instance=~"$instance"{", " if match[2] else "}"}'

    return re.sub(r"((?:\w+:)?raild_[\w:]+)(\{)?", narrow, query)


def of(metric: str, *matchers: str) -> str:
    return f"{metric}{{{', '.join(matchers)}}}"


def on(labels: str) -> str:
    return f"on (job, instance, {labels})"


def rate(counter: str, *matchers: str) -> str:
    return f"rate({of(counter, *matchers) if matchers else counter}[$__rate_interval])"


def fresh(query: str) -> str:
    """A daemon that has stopped evaluating goes on serving its last values."""
    return f"(({query}) unless on (job, instance) {STATUS} == 3)"


def each(labels: str, query: str) -> str:
    return f"max by ({labels}) {fresh(query)}"


def total(labels: str, query: str) -> str:
    """Summed over shards too."""
    parts = (
        f"sum by (job, instance, {labels}) ({query}) * on (job, instance) group_left (cluster, shard) raild_shard_info"
    )
    return f"max by ({labels}) (sum by (job, cluster, {labels}) ({each(f'job, cluster, shard, {labels}', parts)}))"


def joined(rows: str, labels: str, values: str) -> str:
    """A port whose rail changes has two series for as long as a rate looks back, hence the maximum."""
    return f"{rows} * {on(labels)} group_left () max by (job, instance, {labels}) ({values})"


def tally(number: str, *doubts: str) -> str:
    """A count of faults. It is 0 only if raild is watching and each doubt is 0, and otherwise absent."""
    return f"{number} > 0 or {' + '.join((f'max({STATUS})', *doubts))} == 0"


def link_state(rows: str, labels: str, up: str) -> str:
    """0 up, 1 unknown, 2 down."""
    return f"{joined(rows, labels, f'2 - 2 * {fresh(up)}')} or {rows}"


def affected_ranks(*matchers: str) -> str:
    """Where a job's rank order is unknown no finding can name its ranks, and a wire that is down stands in."""
    ranks, unnumbered = of("raild_rank_info", *matchers), of("raild_rank_info", *matchers, 'rank=""')
    return (
        f'({ranks} and {on("job_id, rank")} raild_finding_rank_info{{severity!="info"}}'
        f" or {unnumbered} and {on(WIRE)} raild_link_up == 0)"
    )
