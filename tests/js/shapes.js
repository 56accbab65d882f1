// The structures of spec/gotp.cddl that this verifier reads.

import { hex } from './bytes.js';
import { bytes, choice, integer, list, map, matching, oneOf, text, tuple, where } from './cbor.js';
import { isSpeltDate, isSpeltJson } from './spelling.js';
import { splitThought } from './thought.js';

const digest = bytes(32, 32);
const time = integer(0, 253402300799);
const count = integer(0, Number.MAX_SAFE_INTEGER);
const whole = integer(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
const name = text(1, 256);
const token = integer(0, 524287);
const role = oneOf('system', 'user', 'assistant', 'tool');

export const envelope = tuple(bytes(), map({}), bytes(), bytes());

export const protectedHeader = map({
  1: whole,
  4: digest,
  15: map({ '3?': matching(/^[0-9a-f]{64}$/), 6: time, '10?': bytes(8, 64) }),
  16: text(),
});

const measurement = map({
  arithmetic: name,
  model: digest,
  pack: digest,
  role,
  span: oneOf('prompt', 'reply', 'all'),
  readings: bytes(),
  position: list(whole),
  bounds: list(count),
  distance: count,
  coverage: oneOf('dense', 'sparse', 'outside'),
});

const decoding = map({
  max_tokens: integer(1, 131072),
  temperature: integer(0, 100000),
  top_k: integer(0, 524288),
  top_p: integer(1, 1000),
  seed: count,
});

const attestationFields = {
  measurement,
  model_name: name,
  input: digest,
  trace: digest,
  'reply?': map({ decoding, stop: oneOf('end', 'limit'), 'token_readings?': bytes() }),
  'log?': map({ origin: name, index: count }),
  'message?': map({ exchange: digest, conversation: name, position: count }),
};

const packsDiffer = (all) => new Set(all.map(({ pack }) => hex(pack))).size === all.length;

const payloads1 = {
  attestation: map(attestationFields),
  rotation: map({ key: digest, consent: bytes() }),
  consent: map({ previous: digest }),
  revocations: map({ keys: list(digest), pins: list(map({ origin: name, size: count, root: digest })), expires: time }),
};

const payloads2 = {
  ...payloads1,
  attestation: where(
    map({ ...attestationFields, 'template?': digest, 'beside?': list(measurement, 1, 7) }),
    'no pack twice',
    (attestation) => packsDiffer([attestation.measurement, ...(attestation.beside ?? [])]),
  ),
  rotation: map({ key: bytes(), consent: bytes() }),
};

/** The payload of a signed object, by version and then by kind. */
export const payloads = { 1: payloads1, 2: payloads2 };

const filled = text(1);
const json = where(filled, 'JSON in its one spelling', isSpeltJson);
const tokens = list(token, 1, 131072);
const span = tuple(count, count);

const turn = map({
  role,
  text: text(),
  'reasoning?': filled,
  'calls?': list(map({ name: text(), arguments: json, 'id?': filled }), 1),
  'answers?': filled,
  'name?': filled,
  'error?': oneOf(true),
  'in_thought?': oneOf(true),
});

const setting = map({
  'tools?': where(json, 'an array that is not empty', (spelt) => /^\[[^\]]/.test(spelt)),
  'variables?': where(json, 'an object that is not empty', (spelt) => spelt.startsWith('{"')),
  'date?': where(filled, 'a time that exists, like 2027-01-31T09:00:00', isSpeltDate),
});

function spansFit({ spans, tokens: { length } }) {
  const [, limit] = spans.last;
  return limit <= length && Object.values(spans).every(([start, end]) => start <= end && end > 0 && end <= limit);
}

const disclosure1 = map({ version: oneOf(1), salt: digest, turns: list(map({ role, text: text() }), 1, 4096), tokens });

const disclosure2 = where(map({
  version: oneOf(2),
  salt: digest,
  turns: list(turn, 1, 4096),
  'setting?': where(setting, 'an empty setting to be left out', (members) => Object.keys(members).length > 0),
  tokens,
  spans: map({ last: span, prompt: span, all: span }),
  'unseen?': filled,
  'unshown?': list(text(), 1),
}), 'spans within the tokens', spansFit);

export const disclosure = choice((value) => (value?.get?.('version') === 1 ? disclosure1 : disclosure2));

const part = (value) => choice((given) => (given instanceof Map ? map({ salt: digest, value }) : digest));

const receiptTurn = where(
  map({ role, text: part(text()), details: part(turn) }),
  "details with their turn's role and no words",
  ({ role: own, details: { value } }) => !value || (value.role === own && splitThought(value)[1] === ''),
);

export const receipt = map({
  version: oneOf(2),
  turns: list(receiptTurn, 1, 4096),
  setting: part(setting),
  layout: digest,
});

const marker = list(token, 0, 256);
const markers = map({ open: marker, close: marker });
const grade = oneOf('strong', 'fair', 'failed', 'untested');
const view = map({
  span: oneOf('last', 'prompt', 'all'),
  pooling: oneOf('mean', 'last', 'both'),
  cue: marker,
  layers: list(count),
});

export const packHeader = map({
  version: oneOf(1, 2),
  name,
  arithmetic: name,
  model: digest,
  model_name: name,
  'hub_id?': matching(/^[A-Za-z0-9][\w.-]{0,95}(\/[A-Za-z0-9][\w.-]{0,95})?$/),
  gram: digest,
  width: integer(1, 16384),
  depth: integer(2, 257),
  chat: map({
    start: marker,
    roles: map({ system: markers, user: markers, assistant: markers, tool: markers }),
    stop: marker,
  }),
  terms: list(map({ name, grades: map({ narration: grade, prompt: grade, reply: grade }) }), 1, 256),
  views: map({ 'prompt?': view, 'reply?': view }),
  manifold: map({
    layer: count,
    bounds: list(count, 1, 64),
    features: integer(1, 16384),
    landmarks: integer(1, 16384),
    short: integer(0, 131072),
    dense: count,
    sparse: count,
  }),
  evidence: text(),
  'source?': map({ 'commit?': matching(/^[0-9a-f]{40}$/), 'template?': digest }),
});
