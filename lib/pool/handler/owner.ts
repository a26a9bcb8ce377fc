import type { SepalError } from '../../errors.js';
import type { TaskClient } from '../../compute/handler/client.js';
import type { Link } from '../../threads/link.js';
import type { Counters } from '../counters.js';
import type { Leases } from '../leases.js';
import type { Mesh } from '../mesh/mesh.js';
import type { PoolSettings } from '../options.js';
import type { ToHandler, ToMain } from '../protocol.js';
import type { Tracer } from './uncaught.js';

/** What the sessions of one handler thread share. */
export interface Owner {
  readonly index: number;
  readonly limits: PoolSettings;
  readonly leases: Leases;
  readonly counters: Counters;
  readonly main: Link<ToMain, ToHandler>;
  readonly mesh: Mesh;
  readonly tasks: TaskClient | undefined;
  readonly tracer: Tracer;
  /** Once for each session that ends here. If its handler `lingers`, that is still running. */
  onEnded(lease: number, id: string, lingers: boolean): void;
  /** In place of `onEnded`, for a session that has moved away. */
  onMoved(lease: number): void;
  warn(warning: SepalError): void;
}
