import { Gateway } from 'sepal/gateway';
import { openOrSkip } from '../real/support.js';
import { keepForSuite } from '../support/hooks.js';
import { Swarm } from '../swarm/support.js';

export const GRANITE = 'ibm-granite/granite-3.1-1b-a400m-instruct';
export const KEY = 'a-key';

/** In a suite: two nodes share the model, behind a gateway. `url` is set once its tests run. */
export function serveOnTwoNodes(name, weights) {
  const served = {};
  let swarm, gateway;

  before(async function () {
    const model = (served.model = await openOrSkip(this, name));
    const { blocks } = model.config;
    swarm = new Swarm(model);
    await swarm.start([`0:${blocks / 2}`, `${blocks / 2}:${blocks}`], { weights });
    gateway = await Gateway.start({ client: await swarm.client({ weights }), apiKeys: [KEY] });
    served.url = gateway.url;
  });
  // Connections, kept caches and stored items outlive a request.
  afterEach(keepForSuite);
  after(async () => {
    await gateway?.close();
    await swarm?.close();
  });
  return served;
}
