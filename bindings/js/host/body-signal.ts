// Lets the caller's signal abort a body after its call is over. Nothing tells when a body is done with, so
// it is followed until it is collected.
//
// A signal that serves one request is listened to directly, as fetch does. One that serves more is long-lived,
// and is left clean by listening to a relay. `AbortSignal.any` is slow and leaks, so there is one relay a signal.

import { type Follower, follow, unfollow } from "./signals.js";

/** How the bodies of one signal follow it. */
interface Link {
  source: AbortSignal;
  /** The follower that listens directly, until there is a second. */
  only: Follower | undefined;
}

const links = new WeakMap<AbortSignal, Link>();
let collected: FinalizationRegistry<[Link, Follower, AbortSignal, kept: unknown]> | undefined;

/** Follows `signal`, and holds `kept`, while `body` is reachable. */
export function followWhileAlive(signal: AbortSignal, follower: Follower, body: object, kept: unknown): void {
  // Where there are no finalizers, signals last only as long as a request.
  if (typeof FinalizationRegistry === "undefined") {
    follow(signal, follower);
    return;
  }
  let link = links.get(signal);
  if (link === undefined) {
    link = { source: signal, only: follower };
    links.set(signal, link);
  } else if (link.only !== undefined && signal instanceof AbortSignal && "any" in AbortSignal) {
    unfollow(signal, link.only);
    link.source = AbortSignal.any([signal]);
    follow(link.source, link.only);
    link.only = undefined;
  }
  follow(link.source, follower);
  collected ??= new FinalizationRegistry(([itsLink, gone, itsSignal]) => {
    unfollow(itsLink.source, gone);
    if (itsLink.only === gone) links.delete(itsSignal);
  });
  collected.register(body, [link, follower, signal, kept]);
}
