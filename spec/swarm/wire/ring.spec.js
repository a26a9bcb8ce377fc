import assert from 'node:assert/strict';
import fc from 'fast-check';
import { MAX_GRAMMAR_BYTES } from '#lib/model/grammar/grammar.js';
import * as ring from '#lib/swarm/wire/ring.js';
import { forAll, survivesDamage } from '../../support/bytes.js';

const { decodeStep, decodeToClient, decodeToNode, encodeMessage, encodeStep, FrameType, typeOf } = ring;

const count = fc.nat();
const token = fc.stringMatching(/^[0-9a-f]{32}$/);
const ids = (minLength, maxLength) => fc.array(count, { minLength, maxLength });
const pushed = fc.array(fc.boolean());
const record = (fields) => fc.record(fields, { noNullPrototype: true });
const kind = (name, fields) => record({ kind: fc.constant(name), ...fields });

const steps = record({
  id: count,
  position: count,
  tokens: ids(1, 64),
  sampled: fc.nat(16),
  tokenMs: fc.option(count),
  pushed,
  hidden: fc.option(fc.float32Array({ minLength: 1 }), { nil: undefined }),
});
const toNode = fc.oneof(
  kind('open', {
    identity: fc.string({ unit: 'grapheme' }),
    token,
    ...{ start: count, end: count, maxLength: count, reserve: count, sinceMs: count, priority: count },
    waits: fc.boolean(),
    next: record({ token, address: fc.string() }),
  }),
  kind('allow', { length: count }),
  kind('seniority', { sinceMs: count, kept: fc.boolean() }),
  kind('halt'),
  kind('alive'),
);
const toClient = fc.oneof(
  kind('opened'),
  kind('ran', { ids: ids(0, 16), drafted: fc.nat(15), pushed }),
  kind('halted', { nextStep: count }),
);

/** As if it had come in the middle of a larger buffer. */
const shifted = (frame) => Buffer.concat([Buffer.alloc(1), frame]).subarray(1);

describe("the ring's frames", () => {
  it('carry a step, whose id and session can be read without its header', () =>
    forAll(steps, token, (step, to) => {
      const frame = shifted(encodeStep(step, to));
      assert.deepEqual(decodeStep(frame), step);
      assert.deepEqual([typeOf(frame), ring.stepIdOf(frame), ring.tokenOf(frame)], [FrameType.STEP, step.id, to]);
    }));

  it('carry messages both ways', () =>
    forAll(toNode, toClient, (up, down) => {
      assert.deepEqual(decodeToNode(shifted(encodeMessage(up))), up);
      assert.deepEqual(decodeToClient(shifted(encodeMessage(down))), down);
    }));

  it('answer a push with its id and session, and leave the push as it was', () =>
    forAll(steps, token, fc.boolean(), (step, to, isTaken) => {
      const push = encodeStep(step, to);
      const answer = ring.answerTo(push, isTaken);
      assert.deepEqual(
        [typeOf(answer), ring.stepIdOf(answer), ring.tokenOf(answer), typeOf(push)],
        [isTaken ? FrameType.TAKEN : FrameType.REFUSED, step.id, to, FrameType.STEP],
      );
    }));

  it('that are damaged get an error that blames the sender', () => {
    const after = (decode) => (frame) => (typeOf(frame), decode(frame));
    survivesDamage(
      after(decodeStep),
      fc.tuple(steps, token).map((args) => encodeStep(...args)),
    );
    survivesDamage(after(decodeToNode), toNode.map(encodeMessage));
    survivesDamage(after(decodeToClient), toClient.map(encodeMessage));
  });

  it('name the field of a step that has a value of the wrong kind', () => {
    const field = fc.constantFrom('position', 'tokens', 'sampled', 'tokenMs', 'pushed', 'allow', 'answer');
    const wrong = fc.oneof(fc.string(), fc.integer({ max: -1 }), fc.array(fc.string(), { minLength: 1 }));
    forAll(steps, token, field, wrong, (step, to, name, value) => {
      const frame = encodeStep({ ...step, [name]: value }, to);
      assert.throws(() => decodeStep(frame), { code: 'BAD_MESSAGE', message: new RegExp(`"${name}`) });
    });
  });

  it('have room for the largest step', () => {
    const most = (length) => Array(length).fill(9_999_999);
    const answer = { sampling: {}, promptTokens: 1, endIds: most(1024), suppressedIds: most(16_384), drafts: true };
    answer.grammar = { rules: [{ kind: 'words', words: ['a'.repeat(MAX_GRAMMAR_BYTES - 100)] }], automata: [] };
    answer.bias = Array(ring.MAX_BIASED_TOKENS).fill([999_999, -0.0000012345678901234567]);
    answer.shown = Array(ring.MAX_SHOWN_TOKENS).fill([999_999, '語'.repeat(ring.MAX_NAME_LENGTH)]);
    const step = { id: 0, position: 0, tokens: most(64), sampled: 1, tokenMs: 0, answer };
    const full = { ...step, pushed: Array(ring.MAX_HOPS).fill(false), hidden: new Float32Array(64 * 4096) };
    const frame = encodeStep(full, ring.newToken());
    assert.ok(frame.length <= ring.maxRingFrameBytes(4096));
    assert.equal(decodeStep(frame).answer.suppressedIds.length, 16_384);
  });
});
