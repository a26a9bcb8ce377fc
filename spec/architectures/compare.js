// Compares what Sepal computes for one model with libllama's own run of the whole file.
import assert from 'node:assert/strict';
import { join } from 'node:path';
import { Sequence } from '#lib/model/blocks/cache.js';
import { kvBytes, openCheckpoint } from 'sepal/model';
import { device } from '../model/support/blocks.js';
import { localLayers } from '../model/support/local.js';
import { advance, openSequence, withLoaded } from './chain.js';
import { quietly } from './native.js';
import { wholeLogits } from './whole.js';
import { writeModel } from './write.js';

/** As `distance` measures, for sums in another order. Rounding to 8 or 16 bits magnifies that. */
export const TOLERANCES = { f32: 5e-3, q8_0: 0.1, gpu: 0.1 };

/** A prompt that is longer than the models' windows, and two steps. */
const SHORT = [20, 1, 1];
/** Past this many blocks, two slices meet only at some cuts: the work grows with the square. */
const FEW_BLOCKS = 20;
/** Numbers of blocks at which libllama would take a slice for another model. */
const SPECIAL_SIZES = { deepseek2: [26, 27, 47, 48], mistral4: [26, 27] };
const MIB = 2 ** 20;

const sum = (values) => values.reduce((a, b) => a + b, 0);
const tokensOf = (seed) => Array.from({ length: 320 }, (_, index) => (index * index * 7 + index * 71 + seed) % 256);
const between = (cuts) => cuts.slice(1).map((end, index) => [cuts[index], end]);
/** The chunks in which Sepal runs a step. */
const slicesOf = (count) => Array.from({ length: Math.ceil(count / 64) }, (_, i) => Math.min(64, count - 64 * i));

/** The root mean square of the logits' differences, over that of the reference's logits. */
function distance(logits, reference) {
  let [differences, squares] = [0, 0];
  for (const [position, row] of logits) {
    reference[position].forEach((value, id) => {
      differences += (value - row[id]) ** 2;
      // Chameleon masks its image tokens with the lowest float.
      if (value > -1e38) squares += value ** 2;
    });
  }
  return Math.sqrt(differences / squares);
}

class Comparison {
  /** The largest distance so far. */
  noise = 0;
  #references = new Map();

  constructor(path, checkpoint, layers, type) {
    Object.assign(this, { path, checkpoint, config: checkpoint.config, layers, type });
  }

  /** `steps` are the sizes in which the reference takes the tokens. */
  expect(what, { tokens, length, logits }, steps, isExact) {
    const [ids, chunks] = [tokens.slice(0, length), steps.flatMap(slicesOf)];
    const key = `${ids.join()} ${chunks.join()}`;
    const options = {
      chunks,
      lastOnly: !this.layers,
      ...(this.type !== 'f32' && { cache: 'f16', flash: this.config.architecture !== 'plm' }),
    };
    if (!this.#references.has(key)) this.#references.set(key, wholeLogits(this.path, ids, options));
    const found = distance(logits, this.#references.get(key));
    const allowed = device === 'gpu' ? TOLERANCES.gpu : isExact ? 0 : TOLERANCES[this.type];
    if (!(found <= allowed)) {
      throw Object.assign(new Error(`${what}: the logits are off by ${found}, not ${allowed}`), { distance: found });
    }
    this.noise = Math.max(this.noise, found);
  }

  alone(what, stages, isExact) {
    const sequence = openSequence(stages, tokensOf(9));
    for (const count of SHORT) advance(this, [sequence, count]);
    this.expect(what, sequence, SHORT, isExact);
    release(sequence);
  }

  /** Gemma 3 27B's slices scale their queries by other means, which rounds differently. */
  keepsSums(stages) {
    return stages.length === 1 || !(this.config.architecture === 'gemma3' && this.config.blocks === 62);
  }

  async cutAt(cuts, work = () => {}) {
    await withLoaded(this.checkpoint, between(cuts), (stages) => {
      this.alone(`Cut at ${cuts.join()}`, stages, this.keepsSums(stages));
      work(stages);
    });
  }

  /** A prompt of several slices, then one for which the cache moves to a larger one. */
  growth(stages) {
    const sequence = openSequence(stages, tokensOf(9));
    const cells = () => stages[0].sessions.cache.gauges.cells;
    advance(this, [sequence, 150]);
    this.expect('A long prompt', sequence, [150], this.keepsSums(stages));
    const before = cells();
    for (const count of [120, 1]) advance(this, [sequence, count]);
    assert.ok(cells() > before, 'The cache did not grow');
    this.expect('After the cache grew', sequence, [150, 120, 1]);
    release(sequence);
  }

  /** Each route is a sequence's stages. In some rounds, a sequence rests while those around it run. */
  batch(what, routes) {
    // With 8-bit activations, another order of sums can choose other experts. That is as far off as a wrong cut.
    if (this.type !== 'f32') return;
    const steps = [
      [70, 3, 1, 2, 3, 1],
      [23, 3, 0, 9, 3, 1],
      [5, 3, 1, 2, 0, 1],
    ];
    const sequences = routes.map((stages, index) => openSequence(stages, tokensOf(index)));
    for (const round of steps[0].keys()) {
      const all = sequences.map((sequence, index) => [sequence, steps[index][round]]);
      advance(this, ...all.filter(([, count]) => count > 0));
    }
    sequences.forEach((sequence, index) => this.expect(what, sequence, steps[index]));
    sequences.forEach(release);
  }

  /** A recurrent state is moved aside, by sessions that end early, from its place between theirs. */
  displacement(loaded, end) {
    const early = [0, 1].map((seed) => openSequence([{ ...loaded, end }], tokensOf(seed)));
    const sequence = openSequence([loaded], tokensOf(9));
    advance(this, [early[0], SHORT[0]], [early[1], 3], [sequence, SHORT[0]]);
    advance(this, ...early.map((each) => [each, 1]));
    for (const count of SHORT.slice(1)) advance(this, [sequence, count]);
    this.expect('After sessions that end early', sequence, SHORT);
    [...early, sequence].forEach(release);
  }

  /** Other tokens follow the first 20, and are then replaced. */
  rewind(stages) {
    const tokens = tokensOf(9);
    const sequence = openSequence(stages, [...tokens.slice(0, SHORT[0]), ...tokensOf(1)]);
    for (const count of [SHORT[0], 5]) advance(this, [sequence, count]);
    Object.assign(sequence, { tokens, length: SHORT[0], logits: new Map() });
    try {
      advance(this, [sequence, 1]);
    } catch (error) {
      if (error.code !== 'CANNOT_REWIND' || this.config.stateBytes === 0) throw error;
      sequence.length = 0;
      for (const count of [SHORT[0], 1]) advance(this, [sequence, count]);
    }
    advance(this, [sequence, 1]);
    this.expect('After a rewind', sequence, SHORT);
    release(sequence);
  }

  /** libllama logs the size of each buffer that it allocates. Two caches are compared, since it pads each. */
  memory({ sessions: { cache }, start, end }) {
    const sequences = Array.from({ length: cache.isSolitary ? 1 : 64 }, () => new Sequence());
    const grow = () => {
      const log = quietly((_, lines) => (cache.admit(sequences, cache.gauges.cells + 1), lines.join('')));
      return { log, ...cache.gauges };
    };
    const [small, large] = [grow(), grow()];
    // Each is rounded to a hundredth of a MiB.
    const held = ({ log }, kind, rounding) =>
      sum(
        [...log.matchAll(new RegExp(`${kind} buffer size = *([\\d.]+)`, 'g'))].map(
          ([, size]) => Number(size) + rounding,
        ),
      ) * MIB;
    const kv = (held(large, 'KV', -0.005) - held(small, 'KV', 0.005)) / (large.cells - small.cells);
    const state = held(large, '(?:RS|state)', -0.005) / large.sequences;
    assert.ok(kv > 0 || state > 0, "libllama's log has no sizes");
    const check = (name, real, told) =>
      assert.ok(real <= (end - start) * told, `${name} is ${told}, but ${start}:${end} holds ${real / (end - start)}`);
    // DeepSeek-V4's compressed caches grow in steps of their own.
    check('kvBytes', kv / (this.config.architecture === 'deepseek4' ? 1.03 : 1), kvBytes(this.config));
    check('stateBytes', state, this.config.stateBytes);
  }

  async all(isQuick) {
    const { architecture, cuts, blocks, refusedSizes } = this.config;
    const hasSize = (sizes, cut) => sizes.includes(cut) || sizes.includes(blocks - cut);
    const inner = cuts.slice(1, -1).filter((cut) => !hasSize(refusedSizes, cut));
    const middle = inner[inner.length >> 1];
    await this.cutAt(middle ? [0, middle, blocks] : cuts, (stages) => {
      this.growth(stages);
      this.batch('In a batch', [stages, stages, stages]);
      this.rewind(stages);
      for (const stage of stages) this.memory(stage);
    });
    if (!middle || isQuick) return;

    const isChosen = (cut) => blocks <= FEW_BLOCKS || hasSize(SPECIAL_SIZES[architecture] ?? [], cut);
    for (const cut of inner) if (cut !== middle && isChosen(cut)) await this.cutAt([0, cut, blocks]);
    await this.cutAt(cuts, (stages) => stages.forEach((stage) => this.memory(stage)));
    await this.cutAt([0, blocks], ([loaded]) => {
      if (this.config.stateBytes > 0 && this.type === 'f32') this.displacement(loaded, middle);
      const within = (points) => between(points).map(([start, end]) => ({ ...loaded, start, end }));
      // Their sessions share one cache, which can change the order of attention's sums.
      this.alone('Each part of a loaded range', within(cuts));
      const halves = within([0, middle, blocks]);
      this.batch('In a batch of different ranges', [halves, [loaded], halves]);
    });
  }
}

function release({ hops }) {
  for (const { stage, session } of hops) stage.sessions.release(session);
}

/** A GPU's rounding can choose other experts, which is as far off as a wrong cut. So there, all are used. */
function forDevice(model) {
  if (device !== 'gpu' || !model.keys.expert_count) return model;
  const ungrouped = { expert_group_count: undefined, expert_group_used_count: undefined };
  return { ...model, keys: { ...model.keys, ...ungrouped, expert_used_count: model.keys.expert_count } };
}

/** Throws at the first difference. `cuts` forges the allowed ones, and `isQuick` tries only the middle one. */
export async function compareModel(model, folder, { type = 'f32', cuts, isQuick = false } = {}) {
  const [path] = writeModel(join(folder, `${model.name}-${type}.gguf`), forDevice(model), { type });
  const opened = await openCheckpoint(path);
  const checkpoint = cuts ? { ...opened, config: { ...opened.config, cuts } } : opened;
  const head = checkpoint.config.givesLogits ? undefined : await localLayers(checkpoint);
  try {
    const comparison = new Comparison(path, checkpoint, head?.layers, type);
    await comparison.all(isQuick);
    const { config } = checkpoint;
    return { cuts: config.cuts, refusedSizes: config.refusedSizes, noise: comparison.noise };
  } finally {
    await head?.close();
  }
}
