// Whom to trust, and when (spec/keys.md).

import { hex } from './bytes.js';
import { fromCose, isSound, keyId } from './ed25519.js';
import { openPayload, parseEnvelope } from './envelope.js';
import { check, need, recast, rejected, unchecked } from './verdict.js';

export function trustedId(key) {
  need(isSound(key), 'the key is not a sound Ed25519 key');
  return keyId(key);
}

export class Keyring {
  #trusted = new Map();
  #revoked = new Set();

  constructor({ keys, valid: [from, until] = [0, Infinity], revocations, rotations, now }) {
    for (const key of keys) this.#trusted.set(trustedId(key), { key, from, until });
    // Every list is opened before any takes effect, because one counts even if its signer is listed.
    const lists = revocations.map((list) => this.open(list, 'revocations').payload);
    for (const list of lists) {
      if (now > list.expires) throw unchecked('revocations-expired', 'a revocation list has expired');
      for (const id of list.keys) this.#revoked.add(hex(id));
    }
    for (const rotation of rotations) this.#follow(rotation);
  }

  /** Steps 1 to 8 of spec/verification.md. */
  open(data, kind) {
    const envelope = parseEnvelope(data);
    const { signer, time, version } = envelope;
    const trusted = this.#trusted.get(signer);
    check(trusted, 'untrusted-key', `the key ${signer} is not trusted`);
    const payload = openPayload(envelope, trusted.key, kind);
    check(!this.#revoked.has(signer), 'revoked-key', `the key ${signer} is revoked`);
    check(trusted.from <= time && time <= trusted.until, 'key-not-valid', `the key ${signer} was not valid at ${time}`);
    return { signer, time, version, payload };
  }

  #follow(data) {
    const { signer } = parseEnvelope(data);
    const old = this.#trusted.get(signer);
    if (!old || this.#revoked.has(signer)) return;
    const { time, version, payload } = this.open(data, 'rotation');
    const key = version === 1 ? payload.key : fromCose(payload.key);
    if (!key) throw unchecked('unknown-algorithm', 'a rotation leads to a key that is not an Ed25519 key');
    const id = recast((message) => rejected('bad-rotation', message), () => consentingId(key, payload.consent, signer));
    if (old.successor === id) return;
    const next = this.#trusted.get(id) ?? { key, from: time, until: old.until };
    check(!old.successor, 'bad-rotation', 'the old key has another successor');
    check(!next.predecessor, 'bad-rotation', 'the new key has another predecessor');
    check(id !== this.#identity(signer), 'bad-rotation', 'the rotations run in a circle');
    this.#trusted.set(id, Object.assign(next, { predecessor: signer }));
    Object.assign(old, { successor: id, until: time });
  }

  #identity(id) {
    const { predecessor } = this.#trusted.get(id);
    return predecessor ? this.#identity(predecessor) : id;
  }
}

function consentingId(key, consent, previous) {
  const id = trustedId(key);
  const envelope = parseEnvelope(consent);
  check(envelope.signer === id, 'bad-rotation', "the consent does not bear the new key's id");
  check(hex(openPayload(envelope, key, 'consent').previous) === previous, 'bad-rotation', 'it consents to another key');
  return id;
}
