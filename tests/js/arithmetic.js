// The arithmetic gotp-exact/1 (spec/arithmetic.md). A row is a Float32Array.
//
// For + − × / and sqrt, rounding the binary64 result again gives the correctly rounded binary32, so each operation
// is written as f32(a op b). Storing into a row rounds in the same way. Exact sums are kept in binary64.

import { times } from './bytes.js';

export const f32 = Math.fround;
export const clamp = (x, least, most) => (x < least ? least : x > most ? most : x);
export const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b));

// Math.round sends ties upwards. Near this number binary64 has no fraction, so adding it sends ties to even.
const NO_FRACTION = 1.5 * 2 ** 52;
export const round = (x) => x + NO_FRACTION - NO_FRACTION;

const LEAST = 2 ** -40;
const MOST = 2 ** 40;

/** Rounds `x` to binary32 first, which spares the callers an f32 around their last operation. */
export function fit(x) {
  const y = f32(x);
  return Math.abs(y) < LEAST ? 0 : clamp(y, -MOST, MOST);
}

export const fixed = (x) => round(clamp(f32(x * 1000), -32767, 32767));

function peak(x) {
  let largest = LEAST;
  for (let i = 0; i < x.length; i++) if (Math.abs(x[i]) > largest) largest = Math.abs(x[i]);
  return largest;
}

/** The coefficients come lowest power first. */
const polynomial = (...coefficients) => {
  const c = Float32Array.from(coefficients);
  return (x) => {
    let p = c[c.length - 1];
    for (let i = c.length - 2; i >= 0; i--) p = f32(f32(p * x) + c[i]);
    return p;
  };
};

const twoToThe = polynomial(1, 0.693147, 0.24022242, 0.055507336, 0.009671517, 0.0013264739);

// ECMAScript lets ** be inexact, even for powers of two.
const POWERS_OF_TWO = Float64Array.from(times(64, (n) => Number(1n << BigInt(n))));

export function exp(x) {
  const p = f32(clamp(x, -40, 40) * f32(1.442695));
  const n = round(p);
  const y = twoToThe(f32(p - n));
  return n < 0 ? y / POWERS_OF_TWO[-n] : y * POWERS_OF_TWO[n];
}

export function cap(x, limit) {
  const c = f32(limit);
  const d = exp(f32(x * f32(-2 / c)));
  return f32(f32(f32(1 - d) / f32(1 + d)) * c);
}

function sumOfSquares(x, r, start, end) {
  let sum = 0;
  for (let i = start; i < end; i++) {
    const q = round(f32(x[i] * r));
    sum += q * q;
  }
  return f32(sum);
}

export function quantise(x, wide = false, whole = new Float64Array(x.length)) {
  let r = f32(32767 / peak(x));
  let s = 0;
  for (let i = 0; i < x.length; i += 1024) s = Math.max(s, sumOfSquares(x, r, i, Math.min(i + 1024, x.length)));
  r = f32(r * f32(46300 / Math.max(f32(Math.sqrt(s)), 46300)));
  if (wide) r *= 256;
  for (let i = 0; i < x.length; i++) whole[i] = round(f32(x[i] * r));
  return { whole, step: f32(1 / r) };
}

/** Quantises weights for `linear`. The rows come one at a time, so a large tensor is never held widened. */
export function matrix(height, width, rowAt, bias = new Float32Array(height)) {
  const whole = new Int16Array(height * width);
  const steps = new Float32Array(height);
  const scratch = new Float64Array(width);
  for (let o = 0; o < height; o++) {
    steps[o] = quantise(rowAt(o), false, scratch).step;
    whole.set(scratch, o * width);
  }
  return { height, width, whole, steps, bias };
}

/** Nearly all the time goes here. Taking four rows at once reads each weight a quarter as often. */
function dotFour(a, b, c, d, { height, width, whole }, sums) {
  for (let o = 0, at = 0; o < height; o++) {
    let sa = 0, sb = 0, sc = 0, sd = 0;
    for (let i = 0; i < width; i++, at++) {
      const w = whole[at];
      sa += w * a[i];
      sb += w * b[i];
      sc += w * c[i];
      sd += w * d[i];
    }
    sums[4 * o] = sa;
    sums[4 * o + 1] = sb;
    sums[4 * o + 2] = sc;
    sums[4 * o + 3] = sd;
  }
}

export function linear(rows, weights) {
  const { height, steps, bias } = weights;
  const sums = new Float32Array(4 * height);
  const result = [];
  for (let first = 0; first < rows.length; first += 4) {
    const group = rows.slice(first, first + 4).map((row) => quantise(row));
    const [a, b = a, c = a, d = a] = group.map(({ whole }) => whole);
    dotFour(a, b, c, d, weights, sums);
    group.forEach(({ step }, k) => {
      result.push(bias.map((offset, o) => fit(f32(f32(sums[4 * o + k] * step) * steps[o]) + offset)));
    });
  }
  return result;
}

function average(x, scale) {
  const r = f32(scale / peak(x));
  const sum = x.reduce((total, value) => total + round(f32(value * r)), 0);
  return f32(f32(f32(sum) / x.length) / r);
}

export function norm(row, { gain, bias, epsilon, centred }) {
  const centre = centred ? average(row, 32767) : 0;
  const x = centred ? row.map((value) => fit(value - centre)) : row;
  const r = f32(32767 / peak(x));
  const m = f32(f32(sumOfSquares(x, r, 0, x.length) / x.length) / f32(r * r));
  const scale = f32(1 / f32(Math.sqrt(f32(m + f32(epsilon)))));
  return x.map((value, i) => fit(f32(f32(value * scale) * gain[i]) + (bias ? bias[i] : 0)));
}

const ACTIVATIONS = {
  silu: polynomial(1),
  gelu_tanh: polynomial(1.5957692, 0.07135482),
  gelu_erf: polynomial(1.5957636, 0.07268179, -7.6702985e-5, -1.0708646e-4, 7.4327518e-6, -2.3302059e-7, 2.7937097e-9),
};

export function activate(row, activation, gated) {
  const slope = ACTIVATIONS[activation];
  const width = gated ? row.length / 2 : row.length;
  return row.subarray(0, width).map((x, i) => {
    const y = fit(x / f32(1 + exp(-f32(x * slope(Math.min(f32(x * x), 36))))));
    return gated ? fit(y * row[width + i]) : y;
  });
}

export const mean = (rows) => rows[0].map((_, i) => fit(average(Float32Array.from(rows, (row) => row[i]), 2 ** 30)));

/** The `n`th root of a BigInt, rounded down. */
export function wholeRoot(value, n) {
  let root = 0n;
  for (let bit = 1n << (BigInt(value.toString(2).length) / n); bit > 0n; bit >>= 1n) {
    if ((root | bit) ** n <= value) root |= bit;
  }
  return root;
}
