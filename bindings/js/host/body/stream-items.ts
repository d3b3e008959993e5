// What the items of the model SDKs' streams say about the call.

interface Item {
  type?: unknown;
  error?: unknown;
  errorText?: unknown;
  sequence_number?: unknown;
}

/** The error that an item carries: the `error` event of Anthropic or OpenAI, or the AI SDK's `error` part. */
export function errorInItem(item: unknown): Error | undefined {
  if ((item as Item | null | undefined)?.type !== "error") return undefined;
  const { error, errorText, sequence_number } = item as Item;
  // OpenAI's event is itself the error. Any other item that only has this type, such as a log line, is data.
  const carried = error ?? errorText ?? (sequence_number === undefined ? undefined : item);
  if (carried === undefined || carried instanceof Error) return carried;
  if (typeof carried !== "object") return new Error(String(carried));
  return Object.assign(new Error("the stream carried an error"), carried);
}

/** Whether it is one of the parts that the AI SDK makes up before the model has said anything. */
export function isPreamble(item: unknown): boolean {
  const type = (item as Item | null | undefined)?.type;
  if (type === "start") return Object.keys(item as Item).length === 1;
  return type === "start-step" && "warnings" in (item as Item);
}
