"""From raw counters to sound totals and rates, by port, rail and job. Pure."""
