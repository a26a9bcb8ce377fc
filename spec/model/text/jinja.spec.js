import assert from 'node:assert/strict';
import { compileJinja } from '#lib/model/text/jinja.js';

const VARIABLES = { bom: '\ufeffx', line: 'x\u0085', data: { b: ["it's", 1.5, true, null], a: { é: '<"\n' } } };

/** Each template, and what transformers renders. */
const CASES = [
  ["{{ '' != false }} {{ '1' == 1 }} {{ 1 == true }} {{ nothing == none }}", 'True False True False'],
  ["{{ [1, {'a': 2}] == [1, {'a': 2}] }} {{ [1] in [[1]] }} {{ nothing in ['a'] }}", 'True True False'],
  ['{{ bom | trim }}{{ line | trim }}{{ line.strip() }}', '\ufeffxxx'],
  ["{{ '\\n a\\n'.strip('\\n') }}|{{ '\\n a '.lstrip('\\n') }}|{{ ' ab'.rstrip('ba') }}|", ' a| a | |'],
  ['{{ data }}', `{'b': ["it's", 1.5, True, None], 'a': {'é': '<"\\n'}}`],
  ["{{ none }}{{ nothing }} {{ false | string }} {{ 'a' ~ none ~ [1] }}", 'None False aNone[1]'],
  ['{{ data | tojson }}', `{"b": ["it's", 1.5, true, null], "a": {"é": "<\\"\\n"}}`],
  ['{% for a in nothing %}a{% endfor %}{{ nothing | trim }}{{ nothing | length }}{{ data[nothing] }}', '0'],
  ['{{ data is iterable }} {{ none is not iterable }} {{ range(5, 0, -2) | list }}', 'True True [5, 3, 1]'],
];

describe('a template', () => {
  it('compares, trims and prints as in Python', () => {
    for (const [source, expected] of CASES) assert.equal(compileJinja(source)(VARIABLES), expected, source);
  });

  it("has today's date", () => {
    assert.match(compileJinja("{{ strftime_now('%A %d %b %Y, 100%%') }}")({}), /^\w+day \d\d [A-Z]\w\w 2\d{3}, 100%$/);
  });
});
