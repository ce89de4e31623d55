"""Nodes read from node_exporter, rdma_exporter and dcgm-exporter, directly or through a Prometheus."""
