import {drawChart, linearAxis, logarithmicAxis, longestSpan} from './chart.js';
import {byteRate, bytes, count, duration, percent, rate} from './format.js';
import {journalsOf, ratesBetween, sum} from './rates.js';
import {table} from './table.js';

const pollMs = 1000;
const patienceMs = 5000;
// fetch refuses an address that has a password in it, as the page's own may.
const reportURL = new URL('page/report', location.origin + location.pathname);

const byId = id => document.getElementById(id);
const number = (title, text, tone) => ({title, text, tone, number: true});
const stateColumn = (text, isGood) => ({title: 'State', text, tone: row => isGood(row) ? 'good' : 'bad'});

const troubleOf = topic => topic.offline ? `${count(topic.offline)} offline` : topic.underReplicated ? `${count(topic.underReplicated)} under-replicated` : '';

const showTopics = table(byId('topics'), [
  {title: 'Topic', text: t => t.name},
  stateColumn(t => troubleOf(t) || 'In sync', t => !troubleOf(t)),
  number('Partitions', t => count(t.partitions)),
  number('Records in', t => rate(t.rates?.recordsIn)),
  number('In', t => byteRate(t.rates?.bytesIn)),
  number('Out', t => byteRate(t.rates?.bytesOut)),
  number('Stored here', t => bytes(t.logBytes)),
]);

const lagColumn = (title, text) => number(title,
  ({lag}) => lag.measured ? (lag.unknown ? '≥ ' : '') + text(lag) : lag.unknown ? 'unknown' : '–',
  ({lag}) => lag.unknown ? 'bad' : '');

const showGroups = table(byId('groups'), [
  {title: 'Group', text: g => g.id},
  {title: 'Topic', text: g => g.lag.topic ?? '–'},
  {title: 'State', text: g => g.state},
  {title: 'Clients', text: g => g.clients?.join(', ') ?? '–'},
  number('Members', g => count(g.members)),
  lagColumn('Records behind', lag => count(lag.records)),
  lagColumn('Time behind', lag => duration(lag.seconds)),
]);

const showBrokers = table(byId('brokers'), [
  {title: 'Id', text: b => b.rack ? `${b.id} (${b.rack})` : String(b.id)},
  {title: 'Listeners', text: b => b.addresses?.join(' ') ?? ''},
  stateColumn(b => b.fenced ? 'Fenced' : b.stopping ? 'Stopping' : 'Serving', b => !b.fenced && !b.stopping),
  number('Leads', b => count(b.led)),
  number('Replicas', b => count(b.replicas)),
]);

const showDisks = table(byId('disks'), [
  {title: 'Folder', text: d => d.dir},
  stateColumn(d => d.hung ? 'Hangs' : !d.online ? 'Failed' : d.full ? 'Full' : 'Online', d => d.online && !d.full),
  number('Free', d => d.online ? `${bytes(d.freeBytes)} of ${bytes(d.totalBytes)}` : '–'),
  number('Reserve', d => d.online ? bytes(d.reserveBytes) : '–'),
]);

const showJournals = table(byId('journals'), [
  {title: 'Folder', text: j => j.name},
  number('Syncs', j => rate(j.rates?.syncs)),
  number('Written', j => byteRate(j.rates?.writtenBytes)),
  number('Refusals', j => rate(j.rates?.refusals), j => j.rates?.refusals ? 'bad' : ''),
  number('Used', j => `${bytes(j.usedBytes)} of ${bytes(j.capacityBytes)}`),
]);

const moment = time => time ? new Date(time).toLocaleString() : '–';
const badIf = condition => condition ? 'bad' : '';

const showScrubbing = table(byId('scrubbing'), [
  {title: 'Folder', text: f => f.dir},
  number('Pass', f => f.running ? `${bytes(f.done_bytes)} of ${bytes(f.total_bytes)}` : 'Idle'),
  number('Last complete', f => moment(f.ended)),
  number('Found', f => count(f.found)),
  number('Repaired', f => count(f.repaired)),
  number('Unrepaired', f => count(f.unrepaired), f => badIf(f.unrepaired)),
  number('Unreadable offsets', f => count(f.unreadable_offsets), f => badIf(f.unreadable_offsets)),
]);

const showFindings = table(byId('findings'), [
  {title: 'Time', text: f => moment(f.time)},
  {title: 'Partition', text: f => `${f.topic}-${f.partition}`},
  {title: 'File', text: f => f.file},
  number('Offsets', f => f.to > f.from ? `${f.from}–${f.to - 1}` : '–'),
  {title: 'Outcome', text: f => f.outcome, tone: f => badIf(f.outcome !== 'repaired' && f.outcome !== 'gone')},
  {title: 'Detail', text: f => f.detail || f.problem},
]);

let previous; // the report of the last poll, if that succeeded
let lastHeard;
let history = []; // of {at, throughput, apis}

function showState(state, alerts) {
  Object.assign(byId('state'), {textContent: state, className: `pill ${alerts.length ? 'bad' : 'good'}`});
  const alert = byId('alert'), text = alerts.join('\n');
  if (alert.textContent !== text) alert.textContent = text; // or a screen reader would repeat it
  alert.hidden = !text;
}

function alertsOf(report) {
  return [
    report.notReady && `Not ready: ${report.notReady}.`,
    report.offline && `Partitions without a leader: ${count(report.offline)}.`,
    report.underMinISR && `Partitions here with too few replicas in sync for acks=all: ${count(report.underMinISR)}.`,
    ...report.handlers.map((handler, i) => handler.overdue && `Handler ${i} does not answer.`),
    ...report.disks.map(disk => disk.hung ? `${disk.dir} hangs.` : !disk.online ? `${disk.dir} has failed.` : disk.full && `${disk.dir} is full, so producers are refused.`),
    ...report.scrubbing.map(f => f.unrepaired && `${f.dir} has damage that is not repaired.`),
    ...report.scrubbing.map(f => f.unreadable_offsets && `Offsets in ${f.dir} that no replica could read: ${count(f.unreadable_offsets)}.`),
  ].filter(Boolean);
}

function showCharts() {
  const now = performance.now() / 1000, api = byId('api').value;
  history = history.filter(point => now - point.at <= longestSpan);
  drawChart(byId('throughput'), history.map(point => ({age: now - point.at, values: point.throughput})), byteRate, linearAxis);
  drawChart(byId('latency'), history.map(point => ({age: now - point.at, values: point.apis?.get(api)?.latencies ?? []})), duration, logarithmicAxis);
}

function record(rates) {
  history.push({at: performance.now() / 1000, throughput: [rates?.bytesIn, rates?.bytesOut], apis: rates?.apis});
  showCharts();
}

function show(report) {
  const rates = ratesBetween(previous, report), alerts = alertsOf(report);
  showState(report.notReady ? 'Not ready' : alerts.length ? 'Degraded' : 'Ready', alerts);
  document.title = `millrace · node ${report.node}`;
  const texts = {
    identity: [
      `Node ${report.node}`, report.activeController && 'active controller',
      report.cluster && `cluster ${report.cluster}`, report.uptime && `up ${duration(Math.round(report.uptime))}`,
      report.namesHidden && 'set admin.token to see the names of topics and groups',
    ].filter(Boolean).join(' · '),
    records: rate(rates?.recordsIn), requests: rate(rates?.requests), errors: rate(rates?.errors), load: percent(rates?.load),
    connections: count(sum(Object.values(report.connections ?? {}))), partitions: count(sum(report.topics, t => t.partitions)),
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;

  const choice = byId('api');
  for (const {name} of report.apis) {
    if (![...choice.options].some(option => option.value === name)) choice.add(new Option(name));
  }
  record(rates);

  // Trouble comes first, then whatever is busiest or furthest behind.
  const topics = report.topics.map(t => ({...t, rates: rates?.topics.get(t.name)}));
  const flow = t => t.rates ? t.rates.bytesIn + t.rates.bytesOut : 0;
  showTopics(topics.sort((a, b) => b.offline - a.offline || b.underReplicated - a.underReplicated || flow(b) - flow(a)));
  const lags = report.groups.flatMap(g => (g.lags ?? [{records: 0}]).map(lag => ({...g, lag})));
  showGroups(lags.sort((a, b) => b.lag.records - a.lag.records));
  showBrokers(report.brokers);
  showDisks(report.disks);
  showScrubbing(report.scrubbing);
  const findings = report.scrubbing.flatMap(f => f.findings ?? []).sort((a, b) => new Date(b.time) - new Date(a.time));
  byId('findings').hidden = findings.length === 0;
  showFindings(findings);
  showJournals(journalsOf(report).map(j => ({...j, rates: rates?.journals.get(j.name)})));
}

async function fetchReport() {
  const response = await fetch(reportURL, {signal: AbortSignal.timeout(patienceMs)}).catch(() => undefined);
  if (!response?.ok) throw new Error(response ? `The broker answers with status ${response.status}.` : 'The broker does not answer.');
  const report = await response.json();
  for (const list of ['brokers', 'handlers', 'apis', 'topics', 'disks', 'groups', 'scrubbing']) report[list] ??= [];
  return report;
}

async function poll() {
  try {
    const report = await fetchReport();
    show(report);
    [previous, lastHeard] = [report, new Date()];
  } catch (error) {
    previous = undefined;
    showState('Unreachable', [error.message + (lastHeard ? ` These figures are from ${lastHeard.toLocaleTimeString()}.` : '')]);
    record(undefined);
  }
  document.body.classList.toggle('gone', !previous);
}

byId('api').addEventListener('change', showCharts);
addEventListener('resize', showCharts);
for (;;) {
  if (document.hidden) { // a forgotten tab costs the broker nothing
    previous = undefined;
  } else {
    await poll();
  }
  await new Promise(resolve => setTimeout(resolve, pollMs));
}
