import assert from 'node:assert/strict';
import { LookupDrafter } from '#lib/model/steps/lookup.js';

const idsOf = (text) => [...Buffer.from(text)];

/** It observes the text from `from` on a token at a time, as in an answer. */
function after(text, from = text.length) {
  const [drafter, tokens] = [new LookupDrafter(), idsOf(text)];
  for (let length = from; length <= tokens.length; length++) drafter.observe(tokens.slice(0, length));
  const guess = (drafts = '') => drafter.guess(tokens, idsOf(drafts));
  function next(count) {
    let drafts = '';
    while (drafts.length < count) drafts += String.fromCharCode(guess(drafts).id);
    return drafts;
  }
  return { guess, next };
}

describe('The lookup drafter', () => {
  it('has no guess after a token that is new', () => assert.equal(after('abcd').guess(), undefined));

  it('follows the longest match, and of equals the latest', () => {
    assert.equal(after('abc123 bc456 abc').next(3), '123');
    assert.equal(after('xab12 yab34 zab').next(2), '34');
  });

  it('leaves a short match that still holds for a longer one', () => {
    assert.equal(after('abc1 abd2 ab-bc3;ab', 18).next(1), '-');
    assert.equal(after('xyab1 yab2 xyab', 13).next(1), '1');
  });

  it('repeats a loop past the end of the sequence', () => assert.equal(after('-abcab').next(7), 'cabcabc'));

  it("has no guess after another drafter's token", () => assert.equal(after('abc123 abc').guess('19'), undefined));

  it('is surer after a longer match', () => {
    assert.ok(after('abcdefgh1 abcdefgh').guess().chance > 2 * after('gh1 gh').guess().chance);
  });

  it('learns that its guesses are wrong without any being drafted', () => {
    const pairs = `${[...'ABCDEFGHIJKLMNOPQRSTUVWXYZ'].map((letter) => `a${letter}`).join('')}a`;
    assert.ok(after(pairs, 1).guess().chance < after(pairs).guess().chance / 5);
  });
});
