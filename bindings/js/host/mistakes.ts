// undici, which is also Node's fetch, reports some of its caller's mistakes as it does a network error.

const CODES =
  /^(UND_ERR_(INVALID_ARG|NOT_SUPPORTED|REQ_CONTENT_LENGTH_MISMATCH|CLOSED|DESTROYED)|ERR_INVALID_(URL|ARG_TYPE))$/;
/** These have no code: a port that fetch blocks, and a redirect under `redirect: "error"`. */
const MESSAGES = /^(bad port|unexpected redirect)$/;

/** Whether the error says nothing of the upstream's health, and would only come again. */
export function isCallersMistake(error: unknown): boolean {
  const { code, message } = Object(error);
  return CODES.test(code) || MESSAGES.test(message);
}
