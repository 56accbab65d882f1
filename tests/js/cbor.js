// Deterministic CBOR (spec/attestation.md), and the parts from which shapes are built.
// A shape is a function that returns a decoded value as plain data, or throws.

import * as cborg from 'cborg';
import { same, sha256 } from './bytes.js';
import { check, rejected } from './verdict.js';

export const encode = (value) => cborg.encode(value, cborg.rfc8949EncodeOptions);
export const digest = (purpose, ...parts) => sha256(encode([purpose, ...parts]));

/** No shape nests as deep as the limit of 16 levels, so that limit needs no check of its own. */
export function decode(data, shape, what) {
  try {
    const value = cborg.decode(data, { useMaps: true });
    const plain = shape(value);
    // One comparison finds floats, long or indefinite lengths, bad UTF-8, and repeated or unsorted keys.
    expect(same(encode(value), data), 'the deterministic encoding');
    return plain;
  } catch (error) {
    throw rejected('malformed', `${what} is malformed: ${error.message}`);
  }
}

export function checkSize(data, limit, what) {
  check(data.length <= limit, 'too-large', `${what} is over ${limit} bytes`);
}

function expect(holds, wanted) {
  if (!holds) throw new Error(`expected ${wanted}`);
}

const leaf = (wanted, holds) => (value) => {
  expect(holds(value), wanted);
  return value;
};
const within = (n, least, most) => n >= least && n <= most;

export const oneOf = (...choices) => leaf(choices.join(' or '), (v) => choices.includes(v));
export const matching = (pattern) => leaf(`text like ${pattern}`, (v) => typeof v === 'string' && pattern.test(v));

export const integer = (least, most) =>
  leaf(`an integer, ${least} to ${most}`, (v) => Number.isInteger(v) && !Object.is(v, -0) && within(v, least, most));

export const bytes = (least = 0, most = Infinity) =>
  leaf(`${least} to ${most} bytes`, (v) => v instanceof Uint8Array && within(v.length, least, most));

export const text = (least = 0, most = Infinity) =>
  leaf(`${least} to ${most} code points`, (v) => typeof v === 'string' && within([...v].length, least, most));

export const list = (item, least = 0, most = Infinity) => (value) => {
  expect(Array.isArray(value) && within(value.length, least, most), `an array of ${least} to ${most} items`);
  return value.map((each) => item(each));
};

export const tuple = (...items) => (value) => {
  expect(Array.isArray(value) && value.length === items.length, `an array of ${items.length} items`);
  return items.map((item, i) => item(value[i]));
};

/** Narrows a shape by a rule about its whole value. */
export const where = (shape, wanted, holds) => (value) => leaf(wanted, holds)(shape(value));

/** For a choice of shapes: `pick` looks at the decoded value, and returns the one that it must have. */
export const choice = (pick) => (value) => pick(value)(value);

/** A name that ends in `?` is optional. One made of digits stands for an integer label. */
export const map = (fields) => (value) => {
  expect(value instanceof Map, 'a map');
  const plain = {};
  for (const [field, shape] of Object.entries(fields)) {
    const name = field.replace('?', '');
    const key = /^\d+$/.test(name) ? Number(name) : name;
    if (value.has(key)) plain[name] = shape(value.get(key));
    else expect(field.endsWith('?'), `the key ${name}`);
  }
  expect(Object.keys(plain).length === value.size, 'no unknown key');
  return plain;
};
