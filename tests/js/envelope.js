// Steps 1 to 7 of spec/verification.md. Steps 4 and 8 ask whom to trust, and are in keys.js.

import { hex } from './bytes.js';
import { checkSize, decode, encode } from './cbor.js';
import { signedBy } from './ed25519.js';
import * as shapes from './shapes.js';
import { check } from './verdict.js';

const ED25519 = -19;
const VERSION_2_TYPE = /^application\/gotp-[a-z]+\+cbor; version=2$/;

/** Steps 1 to 3. Nothing in the result can be believed yet. */
export function parseEnvelope(data) {
  check(data[0] === 0xd2, 'malformed', 'this is not a COSE_Sign1');
  checkSize(data.subarray(1), 2 ** 20, 'the signed object');
  const [rawHeader, , payload, signature] = decode(data.subarray(1), shapes.envelope, 'the envelope');
  const header = decode(rawHeader, shapes.protectedHeader, 'the protected header');
  const [algorithm, type] = [header[1], header[16]];
  const version = VERSION_2_TYPE.test(type) ? 2 : 1;
  const isEd25519 = algorithm === ED25519 && signature.length === 64;
  check(isEd25519 || version === 2, 'malformed', 'only version 2 may have another signature than an Ed25519 one');
  return { signer: hex(header[4]), time: header[15][6], type, version, isEd25519, rawHeader, payload, signature };
}

/** Steps 5 to 7. */
export function openPayload({ type, version, isEd25519, rawHeader, payload, signature }, key, kind) {
  const message = encode(['Signature1', rawHeader, new Uint8Array(), payload]);
  check(isEd25519 && signedBy(key, message, signature), 'bad-signature', 'the signature is not that of the named key');
  const expected = version === 1 ? `application/gotp-${kind}-v1+cbor` : `application/gotp-${kind}+cbor; version=2`;
  check(type === expected, 'wrong-type', `expected the kind ${kind}`);
  return decode(payload, shapes.payloads[version][kind], `the ${kind}`);
}
