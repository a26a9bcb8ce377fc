import assert from 'node:assert/strict';
import fc from 'fast-check';
import { SepalError } from '#lib/errors.js';

export const hex = (text) => new Uint8Array(Buffer.from(text.replaceAll(' ', ''), 'hex'));
export const join = (...parts) => new Uint8Array(Buffer.concat(parts));

/** A seeded property: the arbitraries, then the function that asserts. */
export const forAll = (...args) => fc.assert(fc.property(...args), { numRuns: 200 });

/** Parsing noise, or a valid message that was cut short or altered, returns or throws a SepalError with a 4xx status. */
export function survivesDamage(parse, valid) {
  const damaged = fc.tuple(valid, fc.nat(), fc.nat(255), fc.boolean()).map(([bytes, at, byte, cut]) => {
    if (cut || bytes.length === 0) return bytes.subarray(0, at % (bytes.length + 1));
    return Uint8Array.from(bytes).with(at % bytes.length, byte);
  });
  let refused = 0;
  forAll(fc.uint8Array({ maxLength: 60 }), damaged, (...inputs) => {
    for (const bytes of inputs) {
      try {
        parse(bytes);
      } catch (error) {
        assert.ok(error instanceof SepalError && error.status < 500, error);
        refused++;
      }
    }
  });
  assert.ok(refused > 0, 'nothing was refused');
}
