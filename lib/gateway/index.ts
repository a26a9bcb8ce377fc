export { Gateway } from './gateway.js';
export { NodeMonitor } from './monitor.js';
export type { GatewayLimits, GatewayOptions, MonitorOptions, ServerOptions } from './options.js';
