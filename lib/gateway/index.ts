export { Gateway } from './gateway.js';
export { NodeMonitor } from './monitor.js';
export type { GatewayOptions, MonitorOptions } from './options.js';
