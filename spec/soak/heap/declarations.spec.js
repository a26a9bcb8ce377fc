import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { declarationsOf, guessLocal } from '#lib/soak/heap/child/declarations.js';
import { Script } from '#lib/soak/heap/child/scripts.js';
import { useFolder } from './support.js';

const scriptOf = (...lines) => new Script('/app/server.js', { text: lines.join('\n') });
const linesOf = (script, name, line, column) =>
  declarationsOf(script, name, { line, column }).map(({ loc }) => loc.start.line);

describe('the line of a blamed variable', () => {
  const folder = useFolder();

  it('is one that the function can see, from the outside in', () => {
    const script = scriptOf(
      'function other() { const seen = []; }',
      'function f() {',
      '  const seen = [];',
      '  return (seen2) => { const seen = 1; };',
      '}',
      'let a = "const seen", seen;',
    );
    assert.deepEqual(linesOf(script, 'seen', 4, 9), [6, 3]);
  });

  it('can be that of a parameter, a pattern, or a `var` in a block', () => {
    const script = scriptOf('function f({ a: [cache = {}] }) {', '{ var log; }', 'return () => cache + log; }');
    assert.deepEqual([linesOf(script, 'cache', 3, 7), linesOf(script, 'log', 3, 7)], [[1], [2]]);
    assert.deepEqual(linesOf(script, 'a', 3, 7), []);
  });

  it('is the same in a file with a BOM, CRLF and comments', () => {
    const file = join(folder(), 'saved.js');
    writeFileSync(file, '\uFEFF// const seen is below\r\n\r\nconst seen = [];\r\nreturn;');
    assert.deepEqual(linesOf(new Script(file), 'seen', 1, 0), [3]);
    assert.deepEqual(linesOf(new Script(join(folder(), 'gone.js')), 'seen', 1, 0), []);
  });

  it('is that of the file that ran, if its map is missing or damaged', () => {
    for (const mapUrl of ['gone.js.map', 'data:application/json;base64,e30=', 'data:,{']) {
      const origin = new Script('/app/server.js', { text: '', mapUrl }).originOf({ line: 3, column: 0 });
      assert.deepEqual(origin, { file: '/app/server.js', line: 3, author: 'user' });
    }
  });

  describe('for a local, whose name V8 does not keep', () => {
    const script = scriptOf('async function* f() {', '  const names = [];', '  const log = [];', '  log.push(1);', '}');
    const guess = (among) => guessLocal(script, { line: 1, column: 17 }, among)?.name;

    it('goes by the order of declaration', () => assert.equal(guess({ kind: 'Array', rank: 0, total: 2 }), 'names'));

    it('is the only one that is added to, where the order cannot be matched', () => {
      assert.equal(guess({ kind: 'Array', rank: 0, total: 3 }), 'log');
    });

    it('is not made up', () => assert.equal(guess({ kind: 'Map', rank: 0, total: 1 }), undefined));
  });
});
