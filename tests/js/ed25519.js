// Keys and signatures (spec/attestation.md).

import { createPublicKey, verify } from 'node:crypto';
import { hex, same, sha256 } from './bytes.js';

const P = 2n ** 255n - 19n;
const mod = (n) => ((n % P) + P) % P;

function power(base, exponent) {
  let result = 1n;
  for (; exponent > 0n; exponent >>= 1n, base = mod(base * base)) {
    if (exponent & 1n) result = mod(result * base);
  }
  return result;
}

const divide = (a, b) => mod(a * power(b, P - 2n));
const D = divide(-121665n, 121666n);
const xSquared = (y) => divide(y * y - 1n, D * y * y + 1n);

/** Node takes any 32 bytes as a key, so the point is checked here. Its order does not depend on the sign of x. */
export function isSound(key) {
  if (key.length !== 32) return false;
  let y = BigInt.asUintN(255, BigInt(`0x${hex(Uint8Array.from(key).reverse())}`));
  if (y >= P || power(xSquared(y), (P - 1n) / 2n) !== 1n) return false;
  for (let doubling = 0; doubling < 3; doubling++) {
    const xx = xSquared(y);
    y = divide(y * y + xx, 2n - y * y + xx);
  }
  return y !== 1n;
}

const COSE_START = Buffer.from('a301012006215820', 'hex');

export const keyId = (key) => hex(sha256(Buffer.concat([COSE_START, key])));

/** The key inside an encoded COSE_Key, or undefined if that is of another type. */
export function fromCose(encoded) {
  return same(encoded.subarray(0, COSE_START.length), COSE_START) ? encoded.subarray(COSE_START.length) : undefined;
}

/** OpenSSL checks without the cofactor and refuses an unreduced S, as the protocol asks. */
export function signedBy(key, message, signature) {
  const jwk = { kty: 'OKP', crv: 'Ed25519', x: Buffer.from(key).toString('base64url') };
  return verify(null, message, createPublicKey({ key: jwk, format: 'jwk' }), signature);
}
