/** @file Accessors for threads. A thread is the conversation between the two participants in its `ends`. */

/** The address of the user as a participant. */
export const USER_ADDRESS = "user";

/** Returns the ids of both participants. */
export function getParticipantIds(thread) {
  return thread.ends.map(({ id }) => id);
}

/** Returns a string that identifies `thread`. */
export function getThreadKey(thread) {
  return getParticipantIds(thread).join(" ");
}

/** Returns whether a participant of `thread` has `address`. */
export function hasParticipant(thread, address) {
  return thread.ends.some((participant) => participant.address === address);
}

/** Returns the participant whose messages are aligned as outgoing: the user, or else the second one. */
export function getOutgoingParticipant(thread) {
  return thread.ends.find(({ address }) => address === USER_ADDRESS) ?? thread.ends[1];
}
