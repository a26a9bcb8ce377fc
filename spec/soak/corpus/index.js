// Planted leaks, and clean handlers that look like leaks. Each is a handler module that accepts any bytes.
//
//   onHeap     Whether a heap snapshot shows it.
//   variable   What should be blamed. Where only Node holds the objects, it is the user's callback.
//   needs      What it takes to show, besides sessions: 'aborts', 'long-session' or 'time'. With 'watch' the
//              module is no handler: it runs on the main thread, and exports `handler` and `serve(pool)`.

const entry = (folder, name) => ({ name, file: new URL(`./${folder}/${name}.js`, import.meta.url) });
const onHeap = (name, variable, needs) => ({ ...entry('leaks', name), onHeap: true, variable, needs });
const offHeap = (name) => ({ ...entry('leaks', name), onHeap: false });

export const leaks = [
  onHeap('map-entry', 'openedAt'),
  onHeap('map-clean-end', 'active', 'aborts'),
  onHeap('emitter-listener', 'settings'),
  onHeap('signal-listener', 'shutdown'),
  onHeap('interval', 'keepAlive'),
  onHeap('promise-race', 'stopped'),
  onHeap('waits-for-ever', 'flushed'),
  onHeap('long-session', 'history', 'long-session'),
  onHeap('time-alone', 'readings', 'time'),
  onHeap('buffers', 'recordings'),
  onHeap('pinning-view', 'headers'),
  onHeap('message-port', 'onProgress'),
  onHeap('eight-bytes', 'startTimes'),
  onHeap('shared-manager', 'manager', 'watch'),
  onHeap('memo', 'answers'),
  onHeap('under-a-flush', 'audit'),
  offHeap('open-file'),
  offHeap('file-handle'),
  offHeap('native-memory'),
];

export const clean = [
  'echo',
  'bounded-cache',
  'large-warm-up',
  'heavy-garbage',
  'periodic-flush',
  'expiring-cache',
  'weak-cache',
].map((name) => entry('clean', name));

const FRAMEWORKS = ['express', 'fastify', 'ws'];

/**
 * The same modules in plain servers (servers/). Each gets the next framework for the next seed, so three seeds in a
 * row try every pair. `owner` is the thread that should be named.
 */
export function inServers(seed) {
  const all = [...leaks, ...clean].filter(({ needs }) => needs !== 'watch');
  const named = (name) => all.find((each) => each.name === name);
  return [
    ...all.map((each, i) => ({ ...each, server: each.needs === 'long-session' ? 'ws' : FRAMEWORKS[(i + seed) % 3] })),
    { ...named('map-entry'), server: 'worker', owner: /^worker worker\.js 1$/ },
    { ...named('memo'), server: 'cluster', owner: /^cluster worker \d$/ },
    { ...named('bounded-cache'), server: 'worker' },
    { ...named('heavy-garbage'), server: 'cluster' },
  ];
}
