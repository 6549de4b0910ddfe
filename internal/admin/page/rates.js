// The broker reports counters. This turns two reports into what happened between them.

const firstBound = 4e-6; // of the latency buckets, each of which reaches twice as far as the one before

export const sum = (list, value = x => x) => list.reduce((total, entry) => total + value(entry), 0);

export const journalsOf = report => report.disks.filter(disk => disk.journal).map(disk => ({name: disk.dir, ...disk.journal}));

function quantile(buckets, share) {
  let rank = share * sum(buckets);
  for (const [i, count] of buckets.entries()) {
    if (count > 0 && rank <= count) {
      const upper = firstBound * 2 ** i, lower = i ? upper / 2 : 0;
      return lower + (upper - lower) * rank / count;
    }
    rank -= count;
  }
  return undefined;
}

// changes calls measure with each entry of a list and with its namesake in an earlier one, if there is any.
function changes(before, after, measure) {
  const earlier = new Map(before.map(entry => [entry.name, entry]));
  return new Map(after.map(entry => [entry.name, measure(entry, earlier.get(entry.name))]));
}

// ratesBetween returns undefined unless both reports are of the same run of a broker.
export function ratesBetween(before, after) {
  const seconds = after.uptime - before?.uptime;
  if (!(before?.uptime > 0 && seconds > 0 && before.handlers.length === after.handlers.length)) return undefined;
  const perSecond = (now, then = 0) => Math.max(now - then, 0) / seconds;
  const errorsOf = api => sum(Object.values(api?.errors ?? {}));
  const topics = changes(before.topics, after.topics, (now, then) => ({
    recordsIn: perSecond(now.recordsIn, then?.recordsIn),
    bytesIn: perSecond(now.bytesIn, then?.bytesIn),
    bytesOut: perSecond(now.bytesOut, then?.bytesOut),
  }));
  const apis = changes(before.apis, after.apis, (now, then) => {
    const buckets = now.latencies.buckets.map((count, i) => perSecond(count, then?.latencies.buckets[i]));
    return {requests: sum(buckets), errors: perSecond(errorsOf(now), errorsOf(then)), latencies: [quantile(buckets, 0.5), quantile(buckets, 0.99)]};
  });
  const journals = changes(journalsOf(before), journalsOf(after), (now, then) => then && {
    syncs: perSecond(now.syncs, then.syncs),
    writtenBytes: perSecond(now.writtenBytes, then.writtenBytes),
    refusals: perSecond(now.refusals, then.refusals),
  });
  const total = (rates, field) => sum([...rates.values()], entry => entry[field]);
  return {
    topics, apis, journals,
    recordsIn: total(topics, 'recordsIn'), bytesIn: total(topics, 'bytesIn'), bytesOut: total(topics, 'bytesOut'),
    requests: total(apis, 'requests'), errors: total(apis, 'errors'),
    load: Math.max(...after.handlers.map((handler, i) => perSecond(handler.cpu, before.handlers[i].cpu))),
  };
}
