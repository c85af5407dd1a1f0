interface Details {
  code: string;
  status?: number | undefined;
  path?: string | undefined;
  cause?: unknown;
}

/** A call that the server refused or did not answer. An action's outcome is never an error. */
export class OncewardError extends Error {
  override readonly name = "OncewardError";
  /** The API's code, such as `invalid_input`; else `unreachable`, or `bad_reply` if the reply is not the API's. */
  readonly code: string;
  /** The HTTP status, if there was a reply. */
  readonly status: number | undefined;
  /** A JSON Pointer to the fault in the body, such as `/args/cents`. */
  readonly path: string | undefined;

  constructor(message: string, { code, status, path, cause }: Details) {
    super(message, cause === undefined ? {} : { cause });
    this.code = code;
    this.status = status;
    this.path = path;
  }

  /** Whether the same call may work later. If it was a write, it may have been recorded. */
  get isTransient(): boolean {
    const { status } = this;
    return this.code === "unreachable" || status === 408 || status === 429 || (status ?? 0) >= 500;
  }
}
