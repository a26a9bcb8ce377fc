import { checkGoldens, onNodes, openOrSkip } from '../real/support.js';

for (const name of ['HuggingFaceTB/SmolLM2-360M-Instruct', 'ibm-granite/granite-3.1-1b-a400m-instruct']) {
  describe(`${name} in f32 gives transformers' tokens`, () => {
    let model;
    before(async function () {
      model = await openOrSkip(this, name);
    });

    for (const count of [1, 2, 3]) it(`on ${count} node(s)`, () => onNodes(model, count, {}, checkGoldens));
  });
}
