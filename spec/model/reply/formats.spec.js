import assert from 'node:assert/strict';
import { compileGrammar } from 'sepal/model';
import { replyRules } from '#lib/model/reply/index.js';
import { SEED, seeded } from '../../support/seed.js';
import { validatorOf, walk } from '../grammar/support.js';
import { itHandlesCalls, parsePieces, renderer, TOOLS, user } from './support.js';
import * as templates from './templates.js';

const FORMATS = {
  HERMES: { calls: 'hermes', thinks: true },
  XML: { calls: 'xml', thinks: true },
  LLAMA: { calls: 'llama', parallel: false },
  MISTRAL: { calls: 'mistral' },
  MISTRAL_ARGS: { calls: 'mistralArgs', thinks: true },
  GRANITE: { calls: 'granite' },
  GRANITE_31: { calls: 'granite31' },
  HARMONY: { calls: 'harmony', parallel: false, thinks: true },
  STRICT: { calls: 'hermes' },
};

for (const [name, source] of Object.entries(templates)) {
  describe(`the template ${name}`, () => {
    const render = renderer(source);
    itHandlesCalls(() => render, FORMATS[name]);

    it('parses whatever its grammar allows into calls that fit their schemas', () => {
      const options = { tools: TOOLS, toolChoice: 'required', reasoningEffort: 'none' };
      const { reply } = render([user('a')], options);
      // A random walk would never find the tag that ends a string in XML.
      const { text: _, digits: __, ...properties } = TOOLS[0].parameters.properties;
      options.tools = [{ name: 'write', parameters: { ...TOOLS[0].parameters, properties, required: ['mode'] } }];
      const isValid = validatorOf(options.tools[0].parameters);
      const grammar = compileGrammar(replyRules(reply, options).shape);
      const random = seeded(SEED);
      const answers = Array.from({ length: 15 }, () => walk(grammar, random)).filter(Boolean);
      assert.ok(answers.length > 0);
      for (const answer of answers) {
        const { text, calls } = parsePieces(reply, options, [answer]);
        assert.ok(text === '' && calls.length > 0 && calls.every(([, json]) => isValid(JSON.parse(json))), answer);
      }
    });
  });
}
