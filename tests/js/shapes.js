// The structures of spec/gotp.cddl that this verifier reads.

import { bytes, integer, list, map, matching, oneOf, text, tuple } from './cbor.js';

const digest = bytes(32, 32);
const time = integer(0, 253402300799);
const count = integer(0, Number.MAX_SAFE_INTEGER);
const whole = integer(Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);
const name = text(1, 256);
const token = integer(0, 524287);
const role = oneOf('system', 'user', 'assistant', 'tool');

export const envelope = tuple(bytes(), map({}), bytes(), bytes(64, 64));

export const protectedHeader = map({
  1: oneOf(-19),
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

/** The payload of each kind of signed object. */
export const payloads = {
  attestation: map({
    measurement,
    model_name: name,
    input: digest,
    trace: digest,
    'reply?': map({ decoding, stop: oneOf('end', 'limit'), 'token_readings?': bytes() }),
    'log?': map({ origin: name, index: count }),
    'message?': map({ exchange: digest, conversation: name, position: count }),
  }),
  rotation: map({ key: digest, consent: bytes() }),
  consent: map({ previous: digest }),
  revocations: map({ keys: list(digest), pins: list(map({ origin: name, size: count, root: digest })), expires: time }),
};

export const disclosure = map({
  version: oneOf(1),
  salt: digest,
  turns: list(map({ role, text: text() }), 1, 4096),
  tokens: list(token, 1, 131072),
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
  version: oneOf(1),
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
});
