import { Bans } from '#lib/swarm/rules/bans.js';
import { pickRoute } from '#lib/swarm/rules/routing.js';
import { seeded } from './support.js';
import { Swarm } from './swarm.js';

const MINUTE = 60_000;
const MODEL_BLOCKS = 80;
const SAMPLE_MS = 5_000;

const balance = (rates) => (Math.min(...rates) * rates.length) / rates.reduce((a, b) => a + b);

/**
 * Starts `count` nodes, replaces half of them one by one, kills many around one block, and then lets them rest.
 * `freeShare` of them choose how many blocks they take.
 */
export function churn({ seed, count, restMinutes, freeShare }) {
  const random = seeded(seed);
  const swarm = new Swarm({ modelBlocks: MODEL_BLOCKS, random });
  function add() {
    const [size, speed] = [2 + Math.floor(random() * 19), 100 * 20 ** random()];
    const isFree = freeShare > 0 && random() < freeShare;
    swarm.add(isFree ? { capacity: { blocks: size, withHead: size - 1 }, speed } : { size, speed });
  }
  const bans = new Bans();
  const result = { uncovered: 0, routes: 0, failedRoutes: 0, retries: 0, phases: {} };
  let clientView = [];
  let replaced = 0;

  /** A client whose view is one sample old, and who finds out by trying that a node is gone. */
  function route() {
    const online = new Map(swarm.members.filter(({ state }) => state === 'online').map((self) => [self.peerId, self]));
    const need = { start: 0, end: MODEL_BLOCKS, tokens: 1 };
    const isGone = ({ member: { peerId }, start, end }) =>
      !(online.get(peerId)?.blocks.start <= start && end <= online.get(peerId).blocks.end);
    result.routes++;
    for (let tries = 0; tries < 20; tries++) {
      const gone = pickRoute(clientView, need, bans, swarm.nowMs, random).filter(isGone);
      if (gone.length === 0) return;
      for (const { member } of gone) bans.fail(member.peerId, swarm.nowMs);
      result.retries++;
    }
    result.failedRoutes++;
  }

  function phase(name, minutes, eachSample = () => {}) {
    const before = swarm.moves.length;
    const balances = [];
    for (let ms = 0; ms < minutes * MINUTE; ms += SAMPLE_MS) {
      clientView = swarm.members.map((self) => {
        return { ...self, roundTripMs: 5 + 100 * Number(self.peerId), freeKvBytes: 1e9, kvBytes: 1 };
      });
      eachSample(ms);
      swarm.run(SAMPLE_MS);
      if (!swarm.isCovered) result.uncovered++;
      route();
      balances.push(balance(swarm.rates));
    }
    result.phases[name] = {
      moves: swarm.moves.length - before,
      lowest: Math.min(...balances),
      median: balances.toSorted((a, b) => a - b)[balances.length >> 1],
      last: balances.at(-1),
    };
  }

  for (let index = 0; index < count; index++) add();
  swarm.run(MINUTE);
  phase('start', 5);
  phase('churn', 5, (ms) => {
    for (; replaced < (count / 2) * ((ms + SAMPLE_MS) / (5 * MINUTE)); replaced++) {
      const node = swarm.nodes[Math.floor(random() * swarm.nodes.length)];
      swarm[random() < 0.5 ? 'kill' : 'stop'](node);
      add();
    }
  });
  phase('outage', 5, (ms) => {
    const near = ({ self: { blocks } }) => blocks && blocks.start < 40 && blocks.end > 30 && random() < 0.6;
    if (ms === 0) for (const node of swarm.nodes.filter(near)) swarm.kill(node);
  });
  phase('settling', restMinutes);
  phase('rest', restMinutes);
  return {
    ...result,
    nodesLeft: swarm.nodes.length,
    brokeModel: swarm.moves.filter(({ brokeModel }) => brokeModel).length,
  };
}
