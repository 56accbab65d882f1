// Choosing tokens, and checking a reply (spec/generation.md).

import { exp, f32, largest, round } from './arithmetic.js';
import { hex } from './bytes.js';
import { digest } from './cbor.js';
import { check } from './verdict.js';

const total = (weights) => weights.reduce((sum, weight) => sum + weight, 0);

/** The first index at which the running sum is at least `goal`. */
function reach(weights, goal) {
  let sum = 0;
  return weights.findIndex((weight) => (sum += weight) >= goal);
}

export function choose(logits, { temperature, top_k: topK, top_p: topP, seed }, index) {
  const best = largest(logits);
  if (temperature === 0) return logits.indexOf(best);
  const weights = Float64Array.from(logits, (x) => round(exp(f32(f32(x - best) * f32(1000 / temperature))) * 2 ** 30));
  const kept = weights.toSorted().reverse().subarray(0, topK || weights.length);
  // The sums stay under 2^53, but not once they are multiplied by top_p.
  const bar = kept[reach(kept, Number((BigInt(total(kept)) * BigInt(topP) + 999n) / 1000n))];
  const left = weights.map((weight) => (weight < bar ? 0 : weight));
  const drawn = BigInt(`0x${hex(digest('gotp/sample/1', seed, index))}`) % BigInt(total(left));
  return reach(left, Number(drawn) + 1);
}

/** Step 20. */
export function checkLength({ decoding, stop }, count) {
  check(count <= decoding.max_tokens, 'reply-mismatch', 'the reply is longer than max_tokens');
  check((stop === 'limit') === (count === decoding.max_tokens), 'reply-mismatch', "the reply's length belies its stop");
}

/** Step 26. The written tokens run from `start` to the end of `tokens`. */
export function checkChoices({ decoding, stop }, model, chat, tokens, start, lastLayer) {
  const ends = (token) => model.tokenizer.controlTokens.has(token) || chat.stop.includes(token);
  const rows = lastLayer.slice(start - 1, stop === 'end' ? tokens.length : tokens.length - 1);
  model.logits(rows).forEach((logits, i) => {
    const choice = choose(logits, decoding, i);
    if (start + i === tokens.length) check(ends(choice), 'reply-mismatch', 'the model does not end the reply there');
    else check(choice === tokens[start + i] && !ends(choice), 'reply-mismatch', `the model does not write token ${i}`);
  });
}
