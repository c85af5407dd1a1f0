import { OncewardError } from "./error.js";
import { isObject, parse, stringifyExactly } from "./json.js";

const DEFAULT_RETRY_FOR_MS = 30_000;
const DEFAULT_TIMEOUT_MS = 30_000;
const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 5_000;
/** A timer fires at once past 2³¹ ms. */
const LONGEST_TIMEOUT_MS = 3_600_000;

export interface ClientOptions {
  /** The server, such as `https://agents.example`. It may have a path prefix. */
  url: string;
  /** A bearer token, or a function that gives one for each HTTP request. `onceward dev` needs none. */
  token?: string | (() => string | Promise<string>) | undefined;
  /** How long a call is retried after its first transient error. The default is 30 seconds. */
  retryForMs?: number;
  /** How long one HTTP request may take, beyond any time that it asks the server to wait. The default is 30 seconds. */
  timeoutMs?: number;
  fetch?: typeof fetch;
}

export interface Call {
  method: "GET" | "POST";
  path: string;
  body?: unknown;
  /** How long the server may hold its reply. */
  waitMs?: number;
  idempotencyKey?: string;
  /** In place of the client's. */
  retryForMs?: number;
  signal?: AbortSignal | undefined;
}

type Attempt = { reply: object } | { error: OncewardError; retryAfterMs: number };

/** Sends calls to the API. Each must be safe to repeat, by its nature or by its idempotency key. */
export class Http {
  readonly #base: string;
  readonly #token: ClientOptions["token"];
  readonly #retryForMs: number;
  readonly #timeoutMs: number;
  readonly #fetch: typeof fetch;

  constructor(options: ClientOptions) {
    this.#base = baseOf(options.url);
    this.#token = options.token;
    this.#retryForMs = options.retryForMs ?? DEFAULT_RETRY_FOR_MS;
    this.#timeoutMs = options.timeoutMs ?? DEFAULT_TIMEOUT_MS;
    // Some runtimes refuse a `fetch` that is called as another object's method.
    this.#fetch = (url, init) => (options.fetch ?? fetch)(url, init);
    if (!(this.#retryForMs >= 0 && this.#retryForMs <= LONGEST_TIMEOUT_MS)) {
      throw new RangeError(`retryForMs must be from 0 to ${LONGEST_TIMEOUT_MS}`);
    }
    if (!(this.#timeoutMs >= 1 && this.#timeoutMs <= LONGEST_TIMEOUT_MS)) {
      throw new RangeError(`timeoutMs must be from 1 to ${LONGEST_TIMEOUT_MS}`);
    }
  }

  /** A link of the server's, which is a path alone if the server does not know its address. */
  absolute(link: string): string {
    return link.startsWith("/") ? this.#base + link : link;
  }

  async send<Reply>(call: Call): Promise<Reply> {
    const body = call.body === undefined ? null : stringifyExactly(call.body);
    let giveUpAt: number | undefined;
    for (let failures = 0; ; failures++) {
      const attempt = await this.#attempt(call, body);
      if ("reply" in attempt) {
        return attempt.reply as Reply;
      }
      const { error, retryAfterMs } = attempt;
      giveUpAt ??= performance.now() + (call.retryForMs ?? this.#retryForMs);
      const pauseMs = Math.max(backoff(failures), retryAfterMs);
      if (!error.isTransient || performance.now() + pauseMs >= giveUpAt) {
        throw error;
      }
      await sleep(pauseMs, call.signal);
    }
  }

  async #attempt(call: Call, body: string | null): Promise<Attempt> {
    const waitMs = Math.ceil(call.waitMs ?? 0);
    const query = waitMs > 0 ? `?wait=${waitMs}ms` : "";
    const headers = await this.#headers(call);
    const timeout = AbortSignal.timeout(waitMs + Math.ceil(this.#timeoutMs));
    try {
      const response = await this.#fetch(`${this.#base}/api/v1${call.path}${query}`, {
        method: call.method,
        headers,
        body,
        // A redirect would turn a POST into a GET, or take the body to another host.
        redirect: "manual",
        signal: call.signal ? AbortSignal.any([call.signal, timeout]) : timeout,
      });
      return read(response, parse(await response.text()));
    } catch (cause) {
      call.signal?.throwIfAborted();
      const what = timeout.aborted ? "did not reply in time" : "cannot be reached";
      const message = `Onceward at ${this.#base} ${what}`;
      return { error: new OncewardError(message, { code: "unreachable", cause }), retryAfterMs: 0 };
    }
  }

  async #headers({ body, idempotencyKey }: Call): Promise<Headers> {
    const headers = new Headers({ accept: "application/json" });
    const given = typeof this.#token === "function" ? await this.#token() : this.#token;
    const token = given?.trim();
    if (token) {
      // The error of `Headers` would quote the token.
      if (!/^[!-~]+$/.test(token)) {
        throw new TypeError("the token may hold only visible ASCII characters");
      }
      headers.set("authorization", `Bearer ${token}`);
    }
    if (body !== undefined) {
      headers.set("content-type", "application/json");
    }
    if (idempotencyKey !== undefined) {
      headers.set("idempotency-key", idempotencyKey);
    }
    return headers;
  }
}

function baseOf(given: string): string {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  const isHttp = url?.protocol === "http:" || url?.protocol === "https:";
  if (!url || !isHttp || url.href !== url.origin + url.pathname) {
    throw new TypeError("url must be like https://agents.example, with no password or query");
  }
  return url.href.replace(/\/+$/, "");
}

function read({ ok, status, headers }: Response, body: unknown): Attempt {
  if (ok && isObject(body)) {
    return { reply: body };
  }
  const seconds = Number(headers.get("retry-after"));
  const retryAfterMs = seconds > 0 ? seconds * 1000 : 0;
  if (isObject(body) && typeof body.code === "string" && typeof body.detail === "string") {
    const path = typeof body.path === "string" ? body.path : undefined;
    const error = new OncewardError(body.detail, { code: body.code, status, path });
    return { error, retryAfterMs };
  }
  const message = `a reply with status ${status} is not the API's; is the url an Onceward server's?`;
  return { error: new OncewardError(message, { code: "bad_reply", status }), retryAfterMs };
}

/** It doubles with each failure. The jitter keeps callers from coming back all at once. */
export function backoff(failures: number): number {
  const longest = Math.min(FIRST_PAUSE_MS * 2 ** failures, LONGEST_PAUSE_MS);
  return longest * (0.5 + Math.random() / 2);
}

export async function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, ms);
    signal?.addEventListener("abort", end);
  });
  signal?.throwIfAborted();
}
