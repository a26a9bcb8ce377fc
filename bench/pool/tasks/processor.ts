export default (inputs: unknown[]): unknown[] => inputs;
