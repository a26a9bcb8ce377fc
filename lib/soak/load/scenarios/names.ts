export const SCENARIOS = ['churn', 'long', 'pushes', 'slow-readers', 'overload', 'swarm'] as const;

export type ScenarioName = (typeof SCENARIOS)[number];
