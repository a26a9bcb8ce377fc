import { Grants } from '../../../model/blocks/grants.js';
import type { LinkEnd } from '../../../threads/link.js';
import type { Served } from '../served.js';
import { MainLink } from './main-link.js';

/** What all the sessions on one handler's thread share. */
export interface HandlerContext {
  readonly served: Served;
  readonly main: MainLink;
  readonly grants: Grants;
}

export const createContext = (served: Served, link: LinkEnd): HandlerContext => ({
  served,
  main: new MainLink(link),
  grants: new Grants(served.grants),
});
