export const SCENARIOS = ['churn', 'long', 'pushes', 'slow-readers', 'overload'] as const;

export type ScenarioName = (typeof SCENARIOS)[number];
