// The errors that fail an event. Any other is a crash, and is retried like one.

/** Why an event failed. The message is shown in the log and the failed queue, and to a requester. */
export class Failure extends Error {
  permanent = false;
  /** @type {number | undefined} */
  afterMs;
}

/** Tries again on the route's schedule or, with `afterMs`, no sooner than that and without using up an attempt. */
export class Retry extends Failure {
  name = "Retry";

  /**
   * @param {string} reason
   * @param {{ afterMs?: number }} [options]
   */
  constructor(reason, options) {
    super(reason);
    this.afterMs = options?.afterMs;
  }
}

/** Sends the event straight to the failed queue. */
export class Reject extends Failure {
  name = "Reject";
  permanent = true;
}

/** A call to the outside failed. If it is not caught the event is retried, unless the call was `invalid`. */
export class CallError extends Failure {
  name = "CallError";

  /**
   * @param {"denied" | "invalid" | "unavailable" | "timeout"} kind
   * @param {string} reason
   */
  constructor(kind, reason) {
    super(reason);
    this.kind = kind;
    this.permanent = kind === "invalid";
  }
}
