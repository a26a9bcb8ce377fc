import { Gateway } from 'sepal/gateway';
import { openOrSkip } from '../real/support.js';
import { keepForSuite } from '../support/hooks.js';
import { Swarm } from '../swarm/support.js';

export const GRANITE = 'ibm-granite/granite-3.1-1b-a400m-instruct';
export const KEY = 'a-key';

/** In a suite: two nodes share the model, and each test has a gateway of its own, at `url`. */
export function serveOnTwoNodes(name, weights) {
  const served = {};
  let swarm, gateway;

  before(async function () {
    const model = (served.model = await openOrSkip(this, name));
    const { blocks } = model.config;
    swarm = new Swarm(model);
    await swarm.start([`0:${blocks / 2}`, `${blocks / 2}:${blocks}`], { weights });
  });
  beforeEach(async () => {
    const client = await swarm.client({ weights });
    gateway = await Gateway.start({ client, apiKeys: [KEY] });
    served.url = gateway.url;
  });
  afterEach(async () => {
    await gateway.close();
    await swarm.clients.pop().close();
    await swarm.atRest();
    // The nodes' connections to each other outlive a client.
    keepForSuite();
  });
  after(() => swarm?.close());
  return served;
}
