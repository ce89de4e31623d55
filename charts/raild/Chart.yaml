apiVersion: v2
name: raild
description: Network monitor and Prometheus exporter for the rails of GPU clusters
type: application
version: 0.1.0
appVersion: "0.1.0"
