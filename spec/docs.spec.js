import assert from 'node:assert/strict';
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { SepalError } from 'sepal';

const read = (path) => readFileSync(path, 'utf8');
const all = (text, pattern) => Array.from(text.matchAll(pattern), (match) => match.slice(1));
const anchors = (path) =>
  all(read(path), /^#+ (.*)$/gm).map(([title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

describe('the docs', () => {
  it('link only to files and headings that exist', () => {
    const pages = readdirSync('docs').filter((name) => name.endsWith('.md'));
    for (const page of ['README.md', 'CHANGELOG.md', ...pages.map((name) => join('docs', name))]) {
      for (const [file, anchor] of all(read(page), /\]\(([\w./-]*)(?:#([\w-]+))?\)/g)) {
        const target = file ? join(dirname(page), file) : page;
        assert.ok(existsSync(target), `${page} links to ${target}`);
        if (anchor) assert.ok(anchors(target).includes(anchor), `${page} links to ${target}#${anchor}`);
      }
    }
  });

  it('list every error code once, with its status', () => {
    const listed = all(read('docs/errors.md'), /^\| (`.*?`) \| (\d{3}) \|/gm).flatMap(([codes, status]) =>
      all(codes, /`(\w+)`/g).map(([code]) => `${code} ${status}`),
    );
    const real = all(read('lib/errors.ts'), /^ {2}([A-Z_]+): \d{3},$/gm).map(
      ([code]) => `${code} ${new SepalError(code, '').status}`,
    );
    assert.deepEqual(listed.toSorted(), real.toSorted());
  });
});
