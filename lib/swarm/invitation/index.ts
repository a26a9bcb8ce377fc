export { isPrivate } from './addresses.js';
export { chooseSwarm, sharedBefore } from './choose.js';
export { invitationOf, knownAddresses } from './invite.js';
export { Membership, withPort } from './membership.js';
export { isFetchable, modelAmong, type SharedModel, sharedModel } from './model.js';
export { type KeptMember, keptMembers, stateFolder, swarmName } from './state.js';
export { decodeToken, encodeToken, type Invitation } from './token.js';
