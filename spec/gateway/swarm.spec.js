import { keepForSuite } from '../support/hooks.js';
import { brake, Swarm } from '../swarm/support.js';
import { apiSuite } from './suites/api.js';
import { fieldsSuite } from './suites/fields.js';
import { lifeSuite } from './suites/life.js';
import { PATIENT } from './support.js';

describe('the gateway, before two nodes:', () => {
  const swarm = new Swarm();
  const model = brake();

  before(async () => {
    const options = { ...PATIENT.node, handlers: 1 };
    await swarm.node('0:3', { ...options, wrapProcessor: model.wrapProcessor });
    await swarm.node('3:6', options);
    await swarm.client(PATIENT.client);
  });
  after(() => swarm.close());

  for (const [title, suite] of [
    ['its API, through the openai package', apiSuite],
    ['tools, schemas and log-probabilities', fieldsSuite],
    ["a request's life", lifeSuite],
  ]) {
    describe(title, () => {
      suite(swarm, model);
      afterEach(() => swarm.atRest());
      // Heartbeats, connections and push streams outlive a request, and belong to the swarm.
      afterEach(keepForSuite);
      after(keepForSuite);
    });
  }
});
