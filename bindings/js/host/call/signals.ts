// Following callers' signals. One long-lived signal may serve thousands of calls at once, so each signal
// gets a single listener, which goes when its last follower does.

import { nodeProcess } from "../runtime.js";

export interface Follower {
  abort(reason: unknown): void;
}

/** Most signals have one follower at a time. A set would be made anew each time that it is emptied. */
class Followers {
  #first: Follower | undefined = undefined;
  #others: Set<Follower> | undefined = undefined;

  get isEmpty(): boolean {
    return this.#first === undefined && !this.#others?.size;
  }

  add(follower: Follower): void {
    if (this.isEmpty) {
      this.#first = follower;
    } else if (follower !== this.#first) {
      this.#others ??= new Set();
      this.#others.add(follower);
    }
  }

  delete(follower: Follower): void {
    if (follower === this.#first) this.#first = undefined;
    else this.#others?.delete(follower);
  }

  handleEvent({ target }: Event): void {
    // A polyfill's signal may have no reason.
    const { reason = new DOMException("The operation was aborted.", "AbortError") } = target as AbortSignal;
    this.#first?.abort(reason);
    for (const follower of this.#others ?? []) follower.abort(reason);
  }
}

const followersOf = new WeakMap<AbortSignal, Followers>();

/** A host's own signal for one call. It takes its follower directly, which costs far less than a listener. */
export interface DirectSignal extends Pick<AbortSignal, "aborted" | "reason"> {
  readonly isDirect: true;
  addEventListener(type: "abort", follower: Follower): void;
}

export function follow(signal: AbortSignal | DirectSignal, follower: Follower): void {
  if ("isDirect" in signal) {
    signal.addEventListener("abort", follower);
    return;
  }
  let followers = followersOf.get(signal);
  if (followers === undefined) {
    followers = new Followers();
    followersOf.set(signal, followers);
  }
  if (followers.isEmpty) signal.addEventListener("abort", followers);
  followers.add(follower);
}

/** Gives the result of `running`, or the signal's reason if that is aborted first. */
export function unlessAborted(running: Promise<unknown>, signal: AbortSignal): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const follower = { abort: reject };
    follow(signal, follower);
    running.finally(() => unfollow(signal, follower)).then(resolve, reject);
  });
}

/** Only Node can tell. A stand-in for its signals, such as jsdom's, is taken to have a listener. */
export function hasAbortListener(signal: AbortSignal): boolean {
  try {
    return nodeProcess?.getBuiltinModule?.("node:events").getEventListeners(signal, "abort").length !== 0;
  } catch {
    return true;
  }
}

export function unfollow(signal: AbortSignal, follower: Follower): void {
  const followers = followersOf.get(signal);
  followers?.delete(follower);
  if (followers?.isEmpty) signal.removeEventListener("abort", followers);
}
