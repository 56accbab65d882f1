// The steps `rotary` and `attend` of spec/arithmetic.md.

import { cap, clamp, exp, f32, fit, largest, quantise, round, wholeRoot } from './arithmetic.js';
import { join, split } from './bytes.js';

const TURN = 6.283185307179586;

/** theta^(i / n), correctly rounded, which Math.pow does not promise. */
function power(theta, i, n) {
  // theta is at least 2^-10, so 80 binary places hold it exactly and leave the root more than 53 bits.
  const one = 1n << 80n;
  const value = BigInt(theta * Number(one)) ** i * one ** (n - i);
  const root = wholeRoot(value, n);
  // A last bit for the remainder keeps an inexact root from looking like a tie.
  return Number(2n * root + (root ** n === value ? 0n : 1n)) / Number(2n * one);
}

function frequencies({ theta, divisors, bands }) {
  return divisors.map((divisor, i) => {
    const frequency = f32(1 / f32(f32(power(theta, BigInt(i), BigInt(divisors.length))) * f32(divisor)));
    if (bands.length === 0) return frequency;
    const [factor, low, high, context] = bands;
    const k = clamp(((context * frequency) / TURN - low) / (high - low), 0, 1);
    return f32(((1 - k) * frequency) / factor + k * frequency);
  });
}

/** Turns a rotary description into a function from a position to its `cos` and `sin`. */
export function rotary(description) {
  const pairs = frequencies(description);
  return (position) => {
    const cos = new Float32Array(pairs.length);
    const sin = new Float32Array(pairs.length);
    pairs.forEach((frequency, i) => {
      const t = f32(position * frequency) / TURN;
      const a = (t - round(t)) * TURN;
      let c = 1, s = 1;
      for (let k = 24; k >= 2; k -= 2) {
        c = 1 - (c * (a * a)) / (k * (k - 1));
        s = 1 - (s * (a * a)) / (k * (k + 1));
      }
      cos[i] = fit(c * description.magnitude);
      sin[i] = fit(s * a * description.magnitude);
    });
    return { cos, sin };
  };
}

function rotate(x, { cos, sin }) {
  const y = x.slice();
  for (let i = 0, n = cos.length; i < n; i++) {
    y[i] = fit(f32(x[i] * cos[i]) - f32(x[i + n] * sin[i]));
    y[i + n] = fit(f32(x[i + n] * cos[i]) + f32(x[i] * sin[i]));
  }
  return y;
}

function dot(a, b) {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return f32(sum);
}

function attendOne(query, keys, values, scale, scoreCap) {
  const queryStep = f32(query.step * f32(scale));
  const scores = keys.map((key) => {
    const score = f32(f32(dot(query.whole, key.whole) * key.step) * queryStep);
    return scoreCap ? cap(score, scoreCap) : score;
  });
  const best = largest(scores);
  const weights = scores.map((score) => exp(f32(score - best)));
  const total = f32(weights.reduce((sum, weight) => sum + round(weight * 2 ** 30), 0));
  const top = largest(values.map(({ step }) => step));
  const toShare = f32((16000000 * 2 ** 30) / f32(total * top));
  const sums = new Float64Array(query.whole.length);
  values.forEach(({ whole, step }, j) => {
    const share = round(f32(f32(weights[j] * step) * toShare));
    for (let i = 0; i < sums.length; i++) sums[i] += share * whole[i];
  });
  return Float32Array.from(sums, (sum) => fit(f32(sum) * f32(top / 16000000)));
}

/** `rows` start at position 0, and `anglesAt` comes from `rotary`. */
export function attend(rows, { heads, kvHeads, headWidth, scale, wide, anglesAt, scoreCap = 0, window = 0 }) {
  const tokens = rows.map((row, position) => {
    const angles = anglesAt(position);
    const isValue = (h) => h >= heads + kvHeads;
    return split(row, headWidth).map((x, h) => (isValue(h) ? quantise(x) : quantise(rotate(x, angles), wide)));
  });
  return tokens.map((token, position) => {
    const seen = tokens.slice(window ? Math.max(0, position + 1 - window) : 0, position + 1);
    const headOfEach = (h) => seen.map((other) => other[h]);
    const results = token.slice(0, heads).map((query, h) => {
      const key = heads + Math.floor(h / (heads / kvHeads));
      return attendOne(query, headOfEach(key), headOfEach(key + kvHeads), scale, scoreCap);
    });
    return join(results);
  });
}
