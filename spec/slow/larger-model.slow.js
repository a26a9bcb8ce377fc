import { checkGoldens, openOrSkip } from '../real/support.js';

const MEDIUM = 'HuggingFaceTB/SmolLM2-360M-Instruct';

describe(`${MEDIUM} in f32 gives transformers' tokens`, () => {
  let model;
  before(async function () {
    model = await openOrSkip(this, MEDIUM);
  });

  it('on 1 node', () => checkGoldens(model, 1));
  it('on 3 nodes', () => checkGoldens(model, 3));
});
