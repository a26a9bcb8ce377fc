import assert from 'node:assert/strict';
import { overlapOf } from '#lib/swarm/client/overlap.js';

/** A token is a character. */
const idsOf = (text) => [...Buffer.from(text)];
const DETOKENIZER = { decoder: () => ({ push: (id) => String.fromCharCode(id) }) };
const TOOLS = [{ name: 'dial', parameters: { type: 'object' } }];
const OPENING = [
  { role: 'system', content: 'Help.' },
  { role: 'user', content: 'Call home.' },
];

/** Its template shows no ids, and spaces arguments in its own way. */
function promptOf(source, chat = { tools: TOOLS }) {
  const call = ({ name, arguments: json }) => `<call>${name} ${JSON.stringify(JSON.parse(json), null, 1)}</call>`;
  const body = ({ reasoning, content, toolCalls = [] }) =>
    (reasoning ? `<think>${reasoning}</think>` : '') + content + toolCalls.map(call).join('');
  const text = source.map((message) => `[${message.role}]${body(message)}`).join('$');
  return { ids: idsOf(chat.continueLast ? text : `${text}$[assistant]`), source, chat };
}

const called = (fields, json = '{"to":4711}', id = 'new') => [
  { role: 'assistant', content: 'At once.', toolCalls: [{ id, name: 'dial', arguments: json }], ...fields },
  { role: 'tool', toolCallId: id, content: 'Busy.' },
];

describe('the overlap of a prompt with an earlier one', () => {
  const prompt = promptOf(OPENING);
  const ALIKE = '<think>Easy.</think>At once.<call>dial {';
  const text = `${ALIKE}"to": 4711}</call>`;
  const earlier = { prompt, answer: { text, ids: idsOf(text) } };
  const overlap = (next, other = earlier) => overlapOf(other, next, DETOKENIZER);
  const whole = (more) => ({ isWhole: true, messages: 2, tokens: prompt.ids.length + more });

  it('takes in an answer that comes back as a call, up to where it is written differently', () => {
    assert.deepEqual(overlap(promptOf([...OPENING, ...called({ reasoning: 'Easy.' })])), whole(ALIKE.length));
  });

  it('is the whole last prompt if the thoughts are left out', () => {
    assert.deepEqual(overlap(promptOf([...OPENING, ...called()])), whole(0));
  });

  it('tells nothing of an answer that is guessed in part', () => {
    const guesses = [
      called({ reasoning: 'Ea' }),
      called({ reasoning: 'Easy.', content: 'At', toolCalls: [] }),
      called({ reasoning: 'Easy.' }, '{"to":47}'),
      called({ reasoning: 'Easy.' }, '{"to":47110}'),
    ];
    for (const guess of guesses) assert.deepEqual(overlap(promptOf([...OPENING, ...guess])), whole(0));
  });

  it('ends before an earlier message whose thoughts or calls differ, but not for ids that the template leaves out', () => {
    const history = { prompt: promptOf([...OPENING, ...called({ reasoning: 'Easy.' })]) };
    for (const guess of [called({ reasoning: 'Eas' }), called({ reasoning: 'Easy.' }, '{"to":47}')]) {
      assert.deepEqual(overlap(promptOf([...OPENING, ...guess]), history), { isWhole: false, messages: 2 });
    }
    const renamed = promptOf([...OPENING, ...called({ reasoning: 'Easy.' }, undefined, 'newer')]);
    assert.deepEqual(overlap(renamed, history), { isWhole: true, messages: 4, tokens: renamed.ids.length });
  });

  it('needs equal tools, variables and effort', () => {
    for (const chat of [{ tools: [{ name: 'dia' }] }, { templateVariables: { a: 1 } }, { reasoningEffort: 'none' }]) {
      assert.equal(overlap(promptOf(OPENING, { tools: TOOLS, ...chat })), undefined);
    }
    assert.deepEqual(overlap(promptOf(OPENING, { tools: structuredClone(TOOLS), templateVariables: {} })), whole(0));
  });

  it('can be the tools alone', () => {
    const other = [{ role: 'user', content: 'Hello.' }];
    assert.deepEqual(overlap(promptOf(other)), { isWhole: false, messages: 0 });
    assert.equal(overlap(promptOf(other, {}), { prompt: promptOf(OPENING, {}) }), undefined);
  });

  it('leaves out a message that was only begun, which could be a guess', () => {
    const saying = (content, chat) => promptOf([...OPENING, { role: 'assistant', content }], chat);
    const guess = { prompt: saying('47', { continueLast: true }) };
    assert.deepEqual(overlap(saying('4711', {}), guess), { isWhole: false, messages: 2 });
  });
});
