// Checks the dashboards against the types of @grafana/schema. grafana-schema.sh installs what it needs.
import fs from "node:fs";
import Ajv from "ajv";
import { createGenerator } from "ts-json-schema-generator";

const TYPES = "node_modules/@grafana/schema/dist/types";
const ajv = new Ajv({ strict: false, allErrors: true });
const compiled = {};
let checked = 0;

function check(where, file, type, value) {
  const config = { path: `${TYPES}/${file}`, skipTypeCheck: true, jsDoc: "none" };
  const valid = (compiled[file + type] ??= ajv.compile(createGenerator(config).createSchema(type)));
  checked++;
  if (!valid(value)) {
    process.exitCode = 1;
    for (const error of valid.errors) console.log(where, error.instancePath, error.message, error.params);
  }
}

for (const name of fs.readdirSync(process.argv[2]).filter((name) => name.endsWith(".json"))) {
  const board = JSON.parse(fs.readFileSync(`${process.argv[2]}/${name}`));
  // These belong to the Prometheus data source, which the schema of a dashboard leaves out.
  board.annotations.list = board.annotations.list.map(({ expr, step, titleFormat, ...rest }) => rest);
  check(name, "raw/dashboard/x/types.gen.d.ts", "Dashboard", board);
  for (const panel of board.panels) {
    const file = `raw/composable/${panel.type}/panelcfg/x/types.gen.d.ts`;
    const where = `${name}: ${panel.title}`;
    check(where, file, "Options", panel.options);
    const { defaults, overrides } = panel.fieldConfig;
    const custom = overrides.flatMap((each) => each.properties).filter(({ id }) => id.startsWith("custom."));
    for (const extra of panel.type === "stat" ? [] : [{}, ...custom.map(({ id, value }) => ({ [id.slice(7)]: value }))]) {
      check(where, file, "FieldConfig", { ...defaults.custom, ...extra });
    }
  }
}
console.log(`${checked} objects checked`);
