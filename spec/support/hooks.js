// Fails a spec that leaves a thread, port, timer, socket, child process or session behind.
// What a suite's `before` makes belongs to the suite, and is checked after its `after`.
import { subscribe } from 'node:diagnostics_channel';
import { watchResources } from './resources.js';
import { SEED, seedEverything } from './seed.js';

const { setTimeout } = globalThis; // Taken before it is watched.

/** How long things that are closing may take. Counted in polls, so that a stalled process loses none of it. */
const GRACE_POLLS = Number(process.env.SEPAL_SPEC_GRACE_MS ?? 2_000) / 5;
/** A stack costs more than the timer that it describes, so only the first of each kind get one. */
const MAX_SITES_PER_KIND = 500;
const MAX_LISTED = 20;

/** Made on first use, never released, and unreferenced: the clock of `fetch`, and the channel of libp2p's locks. */
const ONE_PER_PROCESS = {
  timer: ([caller]) => /deps\/undici|undici\/lib\/util\/timers/.test(caller),
  port: (site) => site.some((frame) => frame.includes('/node_modules/mortice/')),
};

function callSite() {
  const limit = Error.stackTraceLimit;
  Error.stackTraceLimit = 16;
  const frames = String(new Error().stack).split('\n').slice(1);
  Error.stackTraceLimit = limit;
  return frames.filter((frame) => !/support[\\/](hooks|resources)\.js/.test(frame));
}

function isAlive({ kind, ref }) {
  const resource = ref.deref();
  return resource !== undefined && kind.isAlive(resource);
}

const hasStopped = (pool) => pool.health().threads.every(({ state }) => state === 'stopped');

/** What one spec or suite has made. Resources are held weakly, so that specs can watch them being collected. */
class Scope {
  entries = [];
  pools = [];
  #sites = new Map();
  #pruneAt = 1_024;
  /** Sessions that were open before it began, which belong to a suite around it. */
  #inherited = new Map(scopes.flatMap((scope) => scope.pools).map((each) => [each, new Set(each.openSessions())]));

  /** Set by `keepForSuite`. */
  heir;

  add(kind, resource) {
    if (this.heir) return this.heir.add(kind, resource);
    const count = this.#sites.get(kind) ?? 0;
    this.#sites.set(kind, count + 1);
    const site = count < MAX_SITES_PER_KIND ? callSite() : undefined;
    if (site && ONE_PER_PROCESS[kind.name]?.(site)) return;
    if (this.entries.length >= this.#pruneAt) {
      this.entries = this.entries.filter(isAlive);
      this.#pruneAt = 1_024 + 2 * this.entries.length;
    }
    this.entries.push({ kind, ref: new WeakRef(resource), site });
  }

  /** It lets go of pools that have ended cleanly. Their tables take megabytes, which specs of memory would count. */
  addPool(message) {
    this.pools = this.pools.filter(({ pool, openSessions }) => !hasStopped(pool) || openSessions().length > 0);
    this.pools.push({ ...message, site: callSite() });
  }

  survivors() {
    this.entries = this.entries.filter(isAlive);
    const sessions = [...this.#inherited.keys(), ...this.pools].flatMap((each) =>
      each
        .openSessions()
        .filter((id) => !this.#inherited.get(each)?.has(id))
        .map((id) => ({ what: `session "${id}", of the pool`, site: each.site })),
    );
    return [...sessions, ...this.entries.map(({ kind, site }) => ({ what: `${kind.name},`, site }))];
  }
}

/** Outermost first. */
const scopes = [];

watchResources((kind, resource) => scopes.at(-1)?.add(kind, resource));
subscribe('sepal:pool', (message) => scopes.at(-1)?.addPool(message));

function describeSurvivor({ what, site }) {
  if (!site) return `  ${what} made after the first ${MAX_SITES_PER_KIND} of its kind`;
  const own = site.filter((frame) => !/[( ]node:|node_modules[\\/]mocha/.test(frame));
  return [`  ${what} made`, ...(own.length > 0 ? own : site).slice(0, 5)].join('\n');
}

const enter = () => void scopes.push(new Scope());

/** Ends the innermost scope. Returns an error if anything survived it. */
async function leave(owner) {
  const scope = scopes.at(-1);
  for (let poll = 0; poll < GRACE_POLLS && scope.survivors().length > 0; poll++) {
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  const survivors = scope.survivors();
  if (survivors.length > 0) {
    await Promise.allSettled(scope.pools.map(({ pool }) => pool.destroy()));
    for (const { kind, ref } of scope.entries.filter(isAlive)) kind.dismiss(ref.deref());
  }
  scopes.pop();
  if (survivors.length === 0) return undefined;
  const listed = survivors.slice(0, MAX_LISTED).map(describeSurvivor);
  const error = new Error([`${survivors.length} survived the ${owner}:`, ...listed].join('\n'));
  error.stack = `Error: ${error.message}`;
  return error;
}

/** What would fail the running spec if it ended now, with no time to close. */
export const survivorsNow = () => scopes.at(-1).survivors().map(describeSurvivor);

/** Hands what the running spec has made, or makes until it ends, to its suite: a shared swarm's timers, for one. */
export function keepForSuite() {
  const [suite, spec] = scopes.slice(-2);
  suite.entries = suite.entries.concat(spec.entries.splice(0));
  suite.pools.push(...spec.pools.splice(0));
  spec.heir = suite;
}

/** Also ends scopes inside it, whose own check mocha skipped because an `after` hook threw. */
async function leaveSuite(depth) {
  let first;
  while (scopes.length > depth) {
    const error = await leave('suite');
    first ??= error;
  }
  if (first) throw first;
}

function watchSuite(suite) {
  let depth = Infinity;
  suite.beforeAll('watch for survivors', () => {
    depth = scopes.length;
    enter();
  });
  const before = suite.getHooks('beforeAll');
  before.unshift(before.pop());
  suite.afterAll('check for survivors', () => leaveSuite(depth));
  suite.suites.forEach(watchSuite);
}

export const mochaGlobalSetup = () => console.log(`Random choices follow SEPAL_SPEC_SEED=${SEED}`);

export const mochaHooks = {
  beforeAll() {
    seedEverything();
    enter();
    this.test.parent.suites.forEach(watchSuite);
    this.test.parent.afterAll('check for survivors', () => leaveSuite(0));
  },
  beforeEach: enter,
  async afterEach() {
    // A throw would skip the remaining specs. This adds a failure to the spec, beside any of its own.
    this.test.error(await leave('spec'));
  },
};
