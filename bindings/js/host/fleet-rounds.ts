// Carries out a fleet's steps: the timers and the waiting for the store. Only `tripline/redis` bundles it.

import type { Logger } from "./types.js";

/** Sends Redis commands in order, and gives all their replies as one flat list of texts. */
export type Send = (commands: string[][]) => Promise<string[]>;

type Answer = [replies: string[], failure?: string];
type Step =
  | ["visit" | "ready" | "done"]
  | ["send", commands: string[][], timeoutMs: number]
  | ["sleep", millis: number]
  | ["log", level: keyof Logger, text: string];

/** The engine's side of the rounds. */
interface Instance {
  advance(...answer: Answer): Step;
  visit(): void;
  logger: Logger;
}

/** Whether a broken logger throws or rejects, this rejects. */
async function log(logger: Logger, level: keyof Logger, text: string): Promise<void> {
  await logger[level](text);
}

export class Rounds {
  readonly ready: Promise<void>;
  readonly #send: Send;
  #isReady = false;
  #isLeaving = false;
  #timer: ReturnType<typeof setTimeout> | undefined;
  #becomeReady = (): void => {};
  #wake = (): void => {};

  constructor(send: Send) {
    this.#send = send;
    this.ready = new Promise((resolve) => {
      this.#becomeReady = resolve;
    });
  }

  /** Resolves once the instance has left. */
  async run({ advance, visit, logger }: Instance): Promise<void> {
    for (let step = advance([]); step[0] !== "done"; ) {
      let answer: Answer = [[]];
      if (step[0] === "visit") visit();
      else if (step[0] === "send") answer = await this.#exchange(step[1], step[2]);
      else if (step[0] === "sleep") await this.#sleep(step[1]);
      else if (step[0] === "log") log(logger, step[1], step[2]).catch(() => {});
      else {
        this.#isReady = true;
        this.#becomeReady();
      }
      step = advance(...answer);
    }
    this.#becomeReady();
  }

  /** Cuts a sleep short for the last round. */
  hurry(): void {
    this.#isLeaving = true;
    this.#timer?.ref?.();
    this.#wake();
  }

  /** The rounds keep a process alive only while someone may be waiting for `ready` or `stop`. */
  #setTimer(millis: number, fire: () => void): void {
    this.#timer = setTimeout(fire, millis);
    if (this.#isReady && !this.#isLeaving) this.#timer.unref?.();
  }

  /** Even no time at all takes a timer, or a client that fails at once would starve the event loop. */
  async #sleep(millis: number): Promise<void> {
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
      this.#setTimer(millis, resolve);
    });
    clearTimeout(this.#timer);
  }

  async #exchange(commands: string[][], timeoutMs: number): Promise<Answer> {
    const answer = await new Promise<Answer>((resolve) => {
      // If it was this process that stalled, the replies are read between the two timers.
      this.#setTimer(timeoutMs, () => this.#setTimer(1, () => resolve([[], "no reply in time"])));
      this.#send(commands).then(
        (replies) => resolve([replies]),
        (error) => resolve([[], String(error)]),
      );
    });
    clearTimeout(this.#timer);
    return answer;
  }
}
