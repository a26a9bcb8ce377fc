import assert from 'node:assert/strict';
import fc from 'fast-check';
import { Access } from '#lib/gateway/access.js';
import { Answers } from '#lib/gateway/answers.js';
import { readCompletion } from '#lib/gateway/apis/completions/request.js';
import { refusal } from '#lib/gateway/queue.js';
import { StopScanner } from '#lib/model/text/stops.js';

describe("the gateway's rules", () => {
  it('cut a text at the stop string that ends first, however it is split', () => {
    // The two emoji share their first UTF-16 unit.
    const word = (minLength) =>
      fc.string({ unit: fc.constantFrom('a', 'b', '海', '😀', '😁'), minLength, maxLength: 4 });
    fc.assert(
      fc.property(fc.array(word(0)), fc.array(word(1), { maxLength: 4 }), (pieces, stops) => {
        const whole = pieces.join('');
        const [first] = stops
          .filter((stop) => whole.includes(stop))
          .map((stop) => ({ start: whole.indexOf(stop), end: whole.indexOf(stop) + stop.length }))
          .sort((a, b) => a.end - b.end || a.start - b.start);
        const scanner = new StopScanner(stops);
        const sent = [...pieces.map((piece) => scanner.push(piece)), scanner.flush()];
        assert.deepEqual([sent.join(''), scanner.stopped], [whole.slice(0, first?.start), first !== undefined]);
        assert.ok(sent.every((text) => text.isWellFormed()));
      }),
      { numRuns: 1000 },
    );
    assert.equal(new StopScanner(['abc']).push('xabab'), 'xab');
  });

  it('read each sampling field, and sample at 1 by default', () => {
    const fields = { temperature: null, top_p: 0.5, top_k: 3, min_p: 0.1, repetition_penalty: 1.2, seed: 2 ** 62 };
    const others = { presence_penalty: -2, frequency_penalty: 2, max_tokens: 1, max_completion_tokens: 3 };
    const { options } = readCompletion({ model: 'm', prompt: 'a', ...fields, ...others }, { samplingDefaults: {} });
    const sampling = { temperature: 1, topP: 0.5, topK: 3, minP: 0.1, repetitionPenalty: 1.2, seed: 2 ** 62 };
    assert.deepEqual(JSON.parse(JSON.stringify(options)), {
      maxTokens: 3,
      stop: [],
      ...sampling,
      presencePenalty: -2,
      frequencyPenalty: 2,
    });
  });

  it('refuse to queue past the limit, or for longer than a request may wait', () => {
    const limits = { maxRunningRequests: 2, maxQueuedRequests: 10, maxWaitMs: 10_000 };
    assert.equal(refusal(limits, 1, 0, 1e9), undefined);
    assert.equal(refusal(limits, 2, 4, 4000), undefined);
    const { code, retryAfterMs } = refusal(limits, 2, 6, 4000);
    assert.deepEqual([code, retryAfterMs], ['OVERLOADED', 4000]);
    assert.equal(refusal(limits, 2, 10, 0).code, 'QUEUE_FULL');
  });

  it('remember a bounded number of ids', () => {
    const answers = new Answers();
    for (let i = 0; i < 3000; i++) {
      const answer = { id: `id-${i}`, caller: 0, progress: { route: [] } };
      answers.add(answer, undefined);
      answers.remove(answer);
    }
    assert.equal(answers.rememberedIds, 2048);
    answers.stop(0, 'id-2999');
    assert.throws(() => answers.stop(0, 'id-0'), { code: 'NOT_FOUND' });
  });

  it('answer without a key only to names that a stranger cannot point here', () => {
    const access = new Access({ allowHosts: ['Box.test'] });
    for (const host of [
      'localhost:80',
      '127.0.0.1:1',
      '[::1]:8000',
      '192.0.2.4',
      'box.TEST:8000',
      'host.docker.internal:1',
    ])
      access.checkHost({ host });
    for (const host of [
      'other.test',
      'localhost.other.test',
      '127.0.0.1.other.test:80',
      'a.internal.test',
      '',
      'a b',
    ]) {
      assert.throws(() => access.checkHost({ host }), { code: 'FOREIGN_ORIGIN' }, host);
    }
    new Access({ apiKeys: ['k'] }).checkHost({ host: 'other.test' });
  });

  it('refuse settings that would lock everyone out or let everyone in', () => {
    for (const options of [
      { apiKeys: [''] },
      { apiKeys: ['a b'] },
      { apiKeys: 'key' },
      { allowOrigins: ['box.test'] },
      { allowHosts: ['box.test:80'] },
    ]) {
      assert.throws(() => new Access(options), { code: 'INVALID_ARGUMENT' });
    }
    assert.equal(new Access({ apiKeys: ['a', 'b\r\n'] }).identify({ authorization: 'Bearer b' }), 2);
  });
});
