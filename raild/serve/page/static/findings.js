// The open findings, raild's own notes, and recent history.

import { byId, cableLink, clock, count, el, fill, link, sentence, some, span, viewLink } from "./dom.js";

const MAX_SHOWN = 50;
const MAX_EXPANDED = 3;
const OF_CABLES = ["link_at_risk", "link_down", "link_flapping", "link_errors", "link_degraded"];
const GLYPHS = { critical: "‼", warning: "!", info: "i" };

export const badge = (finding) => el("span", { class: `badge ${finding.severity}` }, `${GLYPHS[finding.severity]} ${finding.muted ? "muted" : finding.severity}`);

function jobs(finding) {
  const ranks = (job) => (job.ranks.length ? [`rank${job.ranks.length > 1 ? "s" : ""} `, some(job.ranks, 12)] : "rank order unknown");
  const name = (job) => (finding.ended ? el("a", { href: `job?${new URLSearchParams({ id: job.job_id, at: finding.ended })}` }, job.job_id) : link({ q: job.job_id }, job.job_id));
  return el("dd", null, some(finding.impact.jobs.map((job) => el("div", null, name(job), " ", ranks(job))), 8, ""));
}

function effects(finding) {
  const listed = finding.effects.map((effect) => el("div", null, el("code", null, effect.kind), ` ${effect.summary}`));
  return el("dd", null, some(listed, 8, ""), finding.more_effects > 0 && el("div", null, `and ${finding.more_effects} that are not listed`));
}

function views({ where }) {
  const named = [["job", where.job_id], ["node", where.node], ["switch", where.switch]].filter(([, name]) => name);
  return named.length > 0 && el("p", { class: "views" }, "Charts and past: ", named.map(([view, name]) => [viewLink(view, name, `${view} ${name}`), " "]));
}

const mounted = ({ device, rack, position }) => `${device} in rack ${rack}${position === null ? "" : ` U${position}`}`;

function card(finding, now, { open, chosen }) {
  const age = span((Date.parse(finding.ended ?? now) - Date.parse(finding.since)) / 1000);
  const cable = OF_CABLES.includes(finding.kind) && cableLink(finding.where, "Light, errors and repairs of the cable");
  const entry = (title, ...lines) => [el("dt", null, title), lines];
  return el(
    "details",
    { class: `card finding ${finding.ended ? "ended" : finding.severity}`, open, "data-key": `${finding.id} ${finding.since} ${chosen} ${open}` },
    el(
      "summary",
      null,
      el("span", { class: "meta" }, badge(finding), el("code", null, finding.kind), el("span", null, clock(finding.since), finding.ended ? `, lasted ${age}` : `, for ${age}`)),
      el("strong", null, finding.summary),
    ),
    finding.held && !finding.ended && el("p", { class: "aside" }, "Held open: raild cannot see this at present."),
    finding.muted && el("p", { class: "aside" }, `Not paged: ${sentence(finding.muted)}`),
    el(
      "dl",
      null,
      entry("Action", el("dd", { class: "action" }, finding.action), el("dd", null, el("a", { href: `docs/findings.md#${finding.kind}` }, "Runbook"))),
      finding.mounts.length > 0 && entry("Where", el("dd", null, some(finding.mounts.map(mounted), 8))),
      finding.impact.jobs.length > 0 && entry("Jobs", jobs(finding)),
      finding.impact.nodes.length > 0 && entry("Nodes", el("dd", null, some(finding.impact.nodes.map((node) => viewLink("node", node)), 8))),
      entry("Evidence", finding.evidence.map((line) => el("dd", null, line))),
      finding.effects.length > 0 && entry("Caused", effects(finding)),
    ),
    views(finding),
    cable && el("p", null, cable),
    !chosen && !finding.ended && el("p", null, link({ finding: finding.id }, "Show on the map")),
  );
}

const rest = (number) => number > MAX_SHOWN && el("p", { class: "empty" }, el("a", { href: "history" }, `And ${number - MAX_SHOWN} more`));

export function showFindings(status, wanted, history, trusted) {
  const findings = [...status.findings].sort((one, other) => (other.id === wanted) - (one.id === wanted));
  const gone = wanted && findings[0]?.id !== wanted;
  const past = gone && history?.findings?.findLast((finding) => finding.id === wanted && finding.ended);
  const cards = findings.slice(0, MAX_SHOWN).map((finding, position) => {
    const chosen = finding.id === wanted;
    return card(finding, status.updated, { chosen, open: chosen || (!wanted && position < MAX_EXPANDED && finding.severity !== "info") });
  });
  fill(
    byId("findings"),
    gone && el("p", { class: "aside", "data-key": "gone" }, past ? "The finding of this link has ended." : `The finding ${wanted} is not open now.`),
    past && card(past, status.updated, { chosen: true, open: true }),
    cards,
    rest(findings.length),
    findings.length === 0 && el("p", { class: "empty" }, trusted ? "No open findings." : "None is known, but that is no all-clear."),
  );
  fill(byId("findings-title"), findings.length ? count(findings.length, "finding") : "Findings");
  fill(
    byId("notes"),
    status.suspected.map((summary) => el("li", null, `Suspected, not yet confirmed: ${sentence(summary)}`)),
    status.maintenance.map((window) => el("li", null, `Maintenance on ${window.target} until `, clock(window.until * 1000), `: ${window.reason}`)),
    status.notes.map((note) => el("li", null, `Note: ${sentence(note)}`)),
  );
}

export function showHistory(history) {
  if (history.error) return fill(byId("history"), el("p", { class: "empty" }, sentence(history.error)));
  const ended = history.findings.filter((finding) => finding.ended).sort((one, other) => other.ended.localeCompare(one.ended));
  const gap = history.unwatched.at(-1);
  fill(
    byId("history"),
    ended.slice(0, MAX_SHOWN).map((finding) => card(finding, null, {})),
    rest(ended.length),
    (gap || ended.length === 0) && el("p", { class: "empty" }, ended.length === 0 && "Nothing. ", gap && [gap.since === history.since ? "The record begins at " : ["raild has no record from ", clock(gap.since), " to "], clock(gap.until), "."]),
  );
}
