// Makes a value fit to be given to another caller later.

type Data = Record<string, unknown>;

function isOneShot(value: object): boolean {
  const { text, getReader, pipe, read, next } = value as Data;
  const isResponse = "bodyUsed" in value && typeof text === "function";
  const isNodeStream = typeof pipe === "function" && typeof read === "function";
  const isIterator =
    typeof next === "function" && (Symbol.iterator in value || Symbol.asyncIterator in value);
  return isResponse || typeof getReader === "function" || isNodeStream || isIterator;
}

/** Refuses what the first caller would use up: a `Response`, a stream, or a client's result that holds one. */
export function expectReusable(value: unknown): void {
  const { body, data } = Object(value) as Data;
  if ([value, body, data].some((it) => typeof it === "object" && it !== null && isOneShot(it))) {
    throw new TypeError(
      "a Response or a stream can be read only once: return what it holds, or use fetch with read",
    );
  }
}

function shallowCopy(value: object): object | undefined {
  if (Array.isArray(value)) return value.slice();
  const prototype = Object.getPrototypeOf(value);
  if (prototype === null) return Object.assign(Object.create(null), value);
  return prototype === Object.prototype ? { ...value } : undefined;
}

/** Copies arrays and plain objects at any depth. `structuredClone` would strip the classes of other objects. */
export function copyOfData<Value>(value: Value): Value {
  const root: Data = { value };
  const copies = new Map<object, object>([[root, root]]);
  // A map's iterator also visits what is added on the way, so depth costs no stack.
  for (const holder of copies.values() as Iterable<Data>) {
    for (const key of Object.keys(holder)) {
      const original = holder[key];
      if (typeof original !== "object" || original === null) continue;
      const copy = copies.get(original) ?? shallowCopy(original);
      if (copy === undefined) continue;
      copies.set(original, copy);
      holder[key] = copy;
    }
  }
  return root.value as Value;
}
