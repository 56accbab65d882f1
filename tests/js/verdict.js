// A failed check is thrown, so that the first one ends the verification.

export class Refusal extends Error {
  constructor(verdict, reason, message) {
    super(message);
    this.verdict = verdict;
    this.reason = reason;
  }
}

export const rejected = (reason, message) => new Refusal('rejected', reason, message);
export const unchecked = (reason, message) => new Refusal('unchecked', reason, message);
export const unusable = (message) => new Refusal('unusable', null, message);

export function check(holds, reason, message) {
  if (!holds) throw rejected(reason, message);
}

/** Like `check`, for what the verifier's own user supplied. */
export function need(holds, message) {
  if (!holds) throw unusable(message);
}

/** Runs `work`, and throws `convert(message)` in place of any refusal from it. */
export function recast(convert, work) {
  try {
    return work();
  } catch (error) {
    throw error instanceof Refusal ? convert(error.message) : error;
  }
}
