import { PACKAGE } from '../../../package-name.js';

const POOL_SCENARIOS = ['churn', 'long', 'pushes', 'slow-readers', 'overload'] as const;

export type ScenarioName = (typeof POOL_SCENARIOS)[number] | 'swarm';

export const HAS_SWARM = PACKAGE === 'sepal';
export const SCENARIOS: readonly ScenarioName[] = HAS_SWARM ? [...POOL_SCENARIOS, 'swarm'] : POOL_SCENARIOS;
