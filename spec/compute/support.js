import assert from 'node:assert/strict';
import { SepalError } from '#lib/errors.js';
import { TaskClient } from '#lib/compute/handler/client.js';
import { Processors } from '#lib/compute/main/processors.js';
import { until } from '../support/until.js';
import { createJournal, read, write } from './fixtures/journal.js';

export const fixture = (name) => new URL(`./fixtures/${name}.js`, import.meta.url);
export const cell = (value = 0) => new Int32Array(new SharedArrayBuffer(8)).fill(value, 0, 1);
export const open = (gate) => void Atomics.store(gate, 0, 1);

/** For a promise that is checked later, and may reject before then. */
export const later = (promise) => (promise.catch(() => {}), promise);

export function watchJournal() {
  const journal = createJournal();
  const lines = (pattern = /./) => read(journal).filter((line) => pattern.test(line));
  const noted = (line) => until(() => lines().includes(line), `"${line}" in the journal`);
  return { journal, lines, noted, note: (line) => write(journal, line) };
}

/**
 * Returns a function that starts processors, with this thread as their only handler.
 * They are destroyed after each spec.
 */
export function useProcessors() {
  const hosts = [];
  const connections = [];
  afterEach(async () => {
    await Promise.all(hosts.splice(0).map((host) => host.close(0)));
    for (const connection of connections.splice(0)) connection.exited();
  });

  function create({ module = 'stateless', data, watched = watchJournal(), maxPayloadBytes = 1e6, ...options } = {}) {
    const warnings = [];
    const observer = { ready() {}, exited() {}, warn: (warning) => warnings.push(warning) };
    const link = { entries: 1024, bytes: 1_000_000 };
    const host = new Processors(
      { module: fixture(module), data: { journal: watched.journal, ...data }, ...options },
      { link, startTimeoutMs: 20_000, maxPayloadBytes, observer },
    );
    hosts.push(host);
    return { host, warnings, observer, ...watched };
  }

  async function start(options) {
    const made = create(options);
    const { host } = made;
    await host.start();
    const connection = host.connect();
    connections.push(connection);
    const client = new TaskClient(connection.start);
    const sessions = [];

    function session(id = `session ${sessions.length}`) {
      const end = (error) => tasks.end((tasks.lostWith = error));
      const tasks = client.attach({ number: sessions.length, id, end });
      tasks.close = () => tasks.end(new SepalError('SESSION_CLOSED', 'Closed'));
      sessions.push(tasks);
      return tasks;
    }
    const run = (input, runOptions) => later(session().run(input, runOptions));
    const gauge = (name, value) => until(() => host.stats().gauges[name] === value, `${name} ${value}`);

    return {
      ...made,
      session,
      run,
      gauge,
      processor: (index = 0) => host.supervisors()[index],
      /** Blocks the processor's thread. The function that it returns lets go, once `queued` tasks wait behind it. */
      occupy: async () => {
        const gate = cell();
        const done = run({ do: 'block', gate });
        await gauge('runningTasks', 1);
        return async (queued) => {
          await gauge('queuedTasks', queued);
          open(gate);
          await done;
        };
      },
      /** Ends every session, and checks that nothing is held and that the counts add up. */
      atRest: async () => {
        for (const each of sessions) each.close();
        const held = () =>
          Object.entries({ ...host.stats().gauges, ...client.gauges() }).filter(([, value]) => value !== 0);
        await until(() => held().length === 0, 'rest').catch(() => assert.deepEqual(held(), []));
        const { counts } = host.stats();
        assert.equal(counts.admitted, counts.completed + counts.failed + counts.cancelled + counts.timedOut);
        return counts;
      },
    };
  }
  return Object.assign(start, { create });
}
