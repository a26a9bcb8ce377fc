import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { guessLocal, lineOfVariable, readLines } from '#lib/soak/heap/child/source.js';
import { useFolder } from './support.js';

describe('the line of a blamed variable', () => {
  const folder = useFolder();

  it('is the outer declaration for a module, and the nearest for a closure', () => {
    const lines = ['function f() {', '  const $seen = [];', '  return () => $seen;', '}', 'let a = 1, $seen;'];
    assert.equal(lineOfVariable(lines, '$seen', null), 5);
    assert.equal(lineOfVariable(lines, '$seen', 3), 2);
  });

  it('can be that of a parameter', () => {
    assert.equal(lineOfVariable(['function memo(f, cache) {', '', '  return (k) => cache[k];'], 'cache', 2), 1);
  });

  it('is the same in a file with a BOM, CRLF and comments', () => {
    const file = join(folder(), 'saved.js');
    writeFileSync(file, '\uFEFF// const seen is below\r\n\r\nconst seen = [];\r\n');
    assert.equal(lineOfVariable(readLines(file), 'seen', null), 3);
    assert.deepEqual(readLines(join(folder(), 'gone.js')), []);
  });

  describe('for a local, whose name V8 does not keep', () => {
    const lines = ['async function* f() {', '  const names = [];', '  const log = [];', '  log.push(1);', '}'];

    it('goes by the order of declaration', () => {
      assert.deepEqual(guessLocal(lines, 1, { kind: 'Array', rank: 0, total: 2 }), { name: 'names', line: 2 });
    });

    it('is the only one that is added to, where the order cannot be matched', () => {
      assert.deepEqual(guessLocal(lines, 1, { kind: 'Array', rank: 0, total: 3 }), { name: 'log', line: 3 });
    });

    it('is not made up', () => {
      assert.equal(guessLocal(lines, 1, { kind: 'Map', rank: 0, total: 1 }), undefined);
    });
  });
});
