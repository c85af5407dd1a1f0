import { OncewardError } from "./error.js";

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

/** `undefined` if the text is not JSON. */
export function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** As `JSON.stringify`, which would send `NaN` as null, and a large id as its rounded neighbour. */
export function stringifyExactly(body: unknown): string {
  return JSON.stringify(body, (name, value: unknown) => {
    if (typeof value === "bigint" || (typeof value === "number" && !isExact(value))) {
      const fault = `${name} is ${String(value)}, which cannot be sent exactly as a number`;
      throw new OncewardError(fault, { code: "invalid_input" });
    }
    return value;
  });
}

/** False for `NaN` too. */
function isExact(number: number): boolean {
  return Math.abs(number) <= Number.MAX_SAFE_INTEGER;
}
