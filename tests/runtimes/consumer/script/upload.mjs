import { errorCode, Policy } from "tripline";

/** What the upstream received or the error's code, and the calls in the breaker's window. */
async function upload(timeoutDuration, goOn) {
  const policy = new Policy("upload", { circuitBreaker: {}, timeLimiter: { timeoutDuration } });
  const body = new ReadableStream({ start: (source) => source.enqueue(Uint8Array.of(97)), pull: goOn });
  const init = { method: "PUT", body, duplex: "half", read: (response) => response.json() };
  const ending = await policy.fetch(`${process.env.UPSTREAM}/echo`, init).then(({ body }) => body, errorCode);
  return [ending, policy.snapshot().bufferedCalls];
}

const whole = await upload("1m", (source) => source.close());
const broken = await upload("1m", (source) => source.error(new Error("the client left")));
const stalled = await upload("2s", () => new Promise(() => {}));
console.log(JSON.stringify({ whole, broken, stalled }));
process.exit();
