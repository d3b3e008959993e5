// What the policy and its classifier see of a response: enough of a `Response` to judge it and to discard it.

import type { UndiciAttempt } from "./attempt.js";

/** Headers or trailers: by lower-case name or, for an older handler, names and values in turn. */
export type Fields = Record<string, string | string[] | undefined> | Buffer[];

export const ERROR_HEADER = "x-tripline-error";

/** The headers of a last response, with the word that tells a policy further out not to multiply the retries. */
export function markedAsGivenUp(fields: Fields): Fields {
  const code = "SERVICE_UNAVAILABLE";
  return Array.isArray(fields)
    ? [...fields, Buffer.from(ERROR_HEADER), Buffer.from(code)]
    : { ...fields, [ERROR_HEADER]: code };
}

function valuesIn(fields: Buffer[], name: string): Buffer[] {
  let values: Buffer[] = [];
  for (let index = 0; index < fields.length; index += 2) {
    const field = fields[index];
    // To decode a name is slow, and its length rules most out. A value may be a list.
    if (field.length === name.length && String(field).toLowerCase() === name)
      values = values.concat(fields[index + 1]);
  }
  return values;
}

class HeaderView {
  readonly #fields: Fields;

  constructor(fields: Fields) {
    this.#fields = fields;
  }

  get(name: string): string | null {
    const fields = this.#fields;
    const wanted = name.toLowerCase();
    let values: (Buffer | string)[] = [];
    if (Array.isArray(fields)) values = valuesIn(fields, wanted);
    else if (Object.hasOwn(fields, wanted)) values = values.concat(fields[wanted] ?? []);
    return values.length === 0 ? null : values.map((value) => value.toString("latin1")).join(", ");
  }
}

export class Head {
  readonly status: number;
  readonly headers: HeaderView;
  readonly body: UndiciAttempt;

  constructor(status: number, fields: Fields, attempt: UndiciAttempt) {
    this.status = status;
    this.headers = new HeaderView(fields);
    this.body = attempt;
  }

  /** undici's redirect interceptor, if it is further in, lists the URLs that it has asked. */
  get redirected(): boolean {
    return Object(this.body.context).history?.length > 1;
  }

  get isRedirect(): boolean {
    return this.status >= 300 && this.status < 400 && Boolean(this.headers.get("location"));
  }
}
