#!/bin/sh
# Checks the dashboards in a folder, by default the repository's, against Grafana's types. Needs npm.
set -eu
tests=$(cd "$(dirname "$0")" && pwd)
dashboards=$(cd "${1:-$tests/../dashboards}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
echo '{}' >package.json
npm install --loglevel=error --ignore-scripts @grafana/schema@13.2.3 ajv@8 ts-json-schema-generator@2.4 typescript@5
cp "$tests/grafana-schema.mjs" .
node grafana-schema.mjs "$dashboards"
