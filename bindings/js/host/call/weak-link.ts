// Lets the caller's signal abort what a call has handed over, such as an SDK's stream. Nothing tells when that
// is done with, so the link lasts until it is garbage collected.
//
// A signal that serves one call is listened to directly, as fetch does. One that serves more is long-lived, and
// is left without listeners by listening to a relay. `AbortSignal.any` is slow, so each signal gets one relay.

import { type Follower, follow, unfollow } from "./signals.js";

/** How the links of one signal follow it. */
interface Route {
  source: AbortSignal;
  /** The link that listens directly, until there is a second. */
  only: Follower | undefined;
}

const routes = new WeakMap<AbortSignal, Route>();
/** Keeps each follower alive for as long as something that it can abort. */
const anchors = new WeakMap<object, Follower>();
let collected: FinalizationRegistry<() => void> | undefined;

class WeakLink implements Follower {
  readonly #target: WeakRef<Follower>;

  constructor(target: Follower) {
    this.#target = new WeakRef(target);
  }

  abort(reason: unknown): void {
    this.#target.deref()?.abort(reason);
  }
}

function routeFor(signal: AbortSignal, link: Follower): Route {
  const route = routes.get(signal) ?? { source: signal, only: link };
  routes.set(signal, route);
  const { only } = route;
  if (only !== undefined && only !== link && signal instanceof AbortSignal && "any" in AbortSignal) {
    unfollow(signal, only);
    route.source = AbortSignal.any([signal]);
    route.only = undefined;
    follow(route.source, only);
  }
  return route;
}

function link(signal: AbortSignal, weakLink: WeakLink): () => void {
  const route = routeFor(signal, weakLink);
  follow(route.source, weakLink);
  return () => {
    unfollow(route.source, weakLink);
    if (route.only === weakLink) routes.delete(signal);
  };
}

/** Aborts `follower` with `signal`, for as long as the follower or one of `users` is reachable. */
export function followWeakly(signal: AbortSignal, follower: Follower, ...users: unknown[]): void {
  if (signal.aborted) {
    follower.abort(signal.reason);
  } else if (typeof FinalizationRegistry === "undefined") {
    // Where there are no finalizers, signals last only as long as a request.
    follow(signal, follower);
  } else {
    for (const user of users) if (Object(user) === user) anchors.set(user as object, follower);
    collected ??= new FinalizationRegistry((unlink) => unlink());
    collected.register(follower, link(signal, new WeakLink(follower)));
  }
}
