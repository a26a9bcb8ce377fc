import assert from 'node:assert/strict';
import { GrowingText } from '#lib/swarm/client/growing-text.js';
import { heldBytes } from '../../support/heap.js';

describe("an answer's text", () => {
  it('takes little more memory than its characters', () => {
    const count = 500_001;
    const pieceAt = (i) => ` w${i % 1000}`;
    const text = new GrowingText();
    const before = heldBytes();
    for (let i = 0; i < count; i++) text.add(pieceAt(i));
    const perPiece = (heldBytes() - before) / count;
    assert.ok(perPiece < 16, `${perPiece} bytes a piece`);
    assert.ok(text.toString() === Array.from({ length: count }, (_, i) => pieceAt(i)).join(''));
  });
});
