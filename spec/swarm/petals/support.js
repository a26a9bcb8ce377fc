import { keepForSuite } from '../../support/hooks.js';

/**
 * For the last `afterEach` of a top-level suite that shares a swarm, whose nodes set new timers whenever a message comes.
 * Mocha starts the check for survivors from an immediate, and this runs in the one before, with no I/O between.
 */
export const handOverToSuite = () => void setImmediate(keepForSuite);
