// The command-line contract of spec/conformance.md: one request on standard input, one answer on standard output.

import { readFileSync } from 'node:fs';
import { json } from 'node:stream/consumers';
import { activate, cap, exp, fit, fixed, linear, matrix, mean, norm, quantise } from './arithmetic.js';
import { attend, rotary } from './attention.js';
import { arrayOf, hex, join, sha256, times } from './bytes.js';
import { openDisclosure, readDisclosure } from './disclosure.js';
import { choose } from './generation.js';
import { Keyring, trustedId } from './keys.js';
import { loadModel } from './model.js';
import { readPack } from './pack.js';
import { need, recast, Refusal, unusable } from './verdict.js';
import { replay } from './verify.js';

function bytes(source) {
  if (typeof source === 'string') {
    need(source.length % 2 === 0 && !/[^0-9a-f]/.test(source), 'bytes must be lower-case hex');
    return Buffer.from(source, 'hex');
  }
  try {
    return readFileSync(source.path);
  } catch (error) {
    throw unusable(`an input cannot be read: ${error.message}`);
  }
}

const optional = (read, source) => (source === undefined ? undefined : read(source));
const row = (source) => arrayOf(Float32Array, bytes(source));
const eachRow = (rows, step) => ({ y: rows.map((source) => hex(step(row(source)))) });

function openAttestation({ attestation, trust = [], valid, revocations = [], rotations = [], now, policy }) {
  // Passing over a policy would accept what its owner meant to refuse.
  need(policy === undefined, 'this verifier applies no policy');
  const keyring = new Keyring({
    keys: trust.map(bytes),
    valid,
    revocations: revocations.map(bytes),
    rotations: rotations.map(bytes),
    now: now ?? Math.floor(Date.now() / 1000),
  });
  return keyring.open(bytes(attestation), 'attestation');
}

function openWithDisclosure(input) {
  need(input.reply === undefined || typeof input.reply === 'string', 'the reply must be a text');
  const attestation = openAttestation(input);
  return [attestation, openDisclosure(attestation, optional(bytes, input.disclosure), input.reply)];
}

const operations = {
  key: ({ key }) => ({ verdict: 'valid', id: trustedId(bytes(key)) }),
  pack: ({ pack }) => ({ verdict: 'valid', digest: hex(readPack(bytes(pack)).digest) }),
  disclosure: ({ disclosure }) => ({ verdict: 'valid', commitment: hex(readDisclosure(bytes(disclosure)).commitment) }),

  fit: ({ x }) => ({ y: hex(row(x).map(fit)) }),
  exp: ({ x }) => ({ y: hex(row(x).map(exp)) }),
  cap: ({ x, cap: limit }) => ({ y: hex(row(x).map((value) => cap(value, limit))) }),
  mean: ({ x }) => ({ y: hex(mean(x.map(row))) }),
  activate: ({ x, activation, gated }) => eachRow(x, (values) => activate(values, activation, gated)),
  choose: ({ logits, decoding, count }) => ({ tokens: times(count, (i) => choose(row(logits), decoding, i)) }),

  norm({ x, gain, bias, epsilon, centred }) {
    return eachRow(x, (values) => norm(values, { gain: row(gain), bias: optional(row, bias), epsilon, centred }));
  },

  quantise({ x, wide }) {
    const { whole, step } = quantise(row(x), wide);
    return { whole: [...whole], step: hex(Float32Array.of(step)) };
  },

  linear({ x, weight, bias }) {
    const rows = weight.map(row);
    const y = linear(x.map(row), matrix(rows.length, rows[0].length, (o) => rows[o], optional(row, bias)));
    return { y: y.map(hex), fixed: y.map((values) => Array.from(values, fixed)) };
  },

  rotary({ rotary: description, position }) {
    const { cos, sin } = rotary(description)(position);
    return { cos: hex(cos), sin: hex(sin) };
  },

  attend({ qkv, heads, kv_heads: kvHeads, head_width: headWidth, scale, wide, cap: scoreCap, window, ...rest }) {
    const options = { heads, kvHeads, headWidth, scale, wide, scoreCap, window, anglesAt: rotary(rest.rotary) };
    return { y: attend(qkv.map(row), options).map(hex) };
  },

  forward({ model: { path }, tokens }) {
    const model = loadModel(path);
    const { context, vocabulary } = model.settings;
    need(tokens.length > 0 && tokens.length <= context, "the tokens do not fit the model's context");
    need(tokens.every((n) => Number.isInteger(n) && n >= 0 && n < vocabulary), 'a token is not in the vocabulary');
    const stream = model.forward(tokens);
    return {
      model: hex(model.digest),
      layers: stream.map((rows) => hex(sha256(join(rows)))),
      logits: hex(sha256(model.logits(stream.at(-1).slice(-1))[0])),
    };
  },

  signature(input) {
    const { signer, time } = openAttestation(input);
    return { verdict: 'signature-only', reason: null, signer, time };
  },

  receipt(input) {
    const [{ signer, time }, { texts }] = openWithDisclosure(input);
    const message = 'The signer bound its readings to these texts. Nothing was replayed.';
    return { verdict: 'signature-only', reason: null, signer, time, texts, text_checked: false, message };
  },

  verify(input) {
    const packs = recast(unusable, () => (input.packs ?? []).map((source) => readPack(bytes(source))));
    const [attestation, disclosure] = openWithDisclosure(input);
    return { verdict: 'reproduced', reason: null, ...replay(attestation, disclosure, packs, input.model?.path) };
  },
};

function answer({ operation, input }) {
  try {
    need(Object.hasOwn(operations, operation), `this verifier has no operation ${operation}`);
    return operations[operation](input);
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    return { verdict: error.verdict, reason: error.reason, message: error.message };
  }
}

console.log(JSON.stringify(answer(await json(process.stdin))));
